"""The private parts of torch that dynascope stands on, and the means of hooking them."""
