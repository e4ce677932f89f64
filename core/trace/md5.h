// The checksum that torch puts on each payload of a trace.
#pragma once

#include <string>
#include <string_view>

namespace dynascope::trace {

// RFC 1321's digest, as 32 lower-case hexadecimal digits.
std::string md5(std::string_view data);

}  // namespace dynascope::trace
