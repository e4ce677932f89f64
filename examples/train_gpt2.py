"""A small GPT-2 in training, with its top-5 accuracy. docs/speed.md profiles it."""

import torch
import transformers

torch.manual_seed(0)
config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=8192, use_cache=False)
model = transformers.GPT2LMHeadModel(config).train()
model.loss_type = "ForCausalLM"
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


@torch.compile
def step(tokens):
    output = model(input_ids=tokens, labels=tokens)
    best = output.logits[:, :-1].argsort(-1, descending=True)[..., :5]
    return output.loss, (best == tokens[:, 1:, None]).any(-1).float().mean()


for _ in range(30):
    loss, accuracy = step(torch.randint(8192, (4, 128)))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
