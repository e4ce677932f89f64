// An enumerator's name, taken from the compiler so that no table can fall behind the enum.
#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace dynascope {

template <auto Value>
constexpr const char* signature_with() {
#ifdef _MSC_VER
    return __FUNCSIG__;
#else
    return __PRETTY_FUNCTION__;
#endif
}

// "?" for a value that has no enumerator, or is 128 or more.
template <class Enum>
std::string_view enum_name(Enum value) {
    static constexpr auto kSignatures = []<std::size_t... Index>(std::index_sequence<Index...>) {
        return std::array{signature_with<static_cast<Enum>(Index)>()...};
    }(std::make_index_sequence<128>());
    const auto index = static_cast<std::size_t>(value);
    if (index >= kSignatures.size()) return "?";
    // It ends in `Op::Load]` or `Op::Load>(void)`. A value without a name is spelled as a cast.
    std::string_view name = kSignatures[index];
    name = name.substr(0, name.find_last_of("]>"));
    name = name.substr(name.rfind(':') + 1);
    return name.find(')') == std::string_view::npos ? name : "?";
}

}  // namespace dynascope
