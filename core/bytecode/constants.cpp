#include "bytecode/constants.h"

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

namespace dynascope {
namespace {

void append_word(std::string& out, std::uint64_t word) {
    for (int shift = 0; shift < 64; shift += 8) out += static_cast<char>(word >> shift);
}

// Two constants have the same fingerprint only if nothing but identity tells them apart.
void append_fingerprint(std::string& out, const Constant& constant, bool any_order = false) {
    out += static_cast<char>(constant.kind);
    switch (constant.kind) {
        case ConstantKind::Float:
        case ConstantKind::Complex:
            append_word(out, std::bit_cast<std::uint64_t>(constant.real));
            append_word(out, std::bit_cast<std::uint64_t>(constant.imaginary));
            return;
        case ConstantKind::Code:
        case ConstantKind::Opaque: append_word(out, std::bit_cast<std::uintptr_t>(&constant)); return;
        default: break;
    }
    append_word(out, constant.integer);
    append_word(out, constant.text.size() + constant.digits.size() + constant.items.size());
    out += constant.text;
    for (const std::uint16_t digit : constant.digits) append_word(out, digit);
    if (!any_order && constant.kind != ConstantKind::FrozenSet) {
        for (const Constant* item : constant.items) append_fingerprint(out, *item);
        return;
    }
    std::vector<std::string> items;
    for (const Constant* item : constant.items) append_fingerprint(items.emplace_back(), *item);
    std::ranges::sort(items);
    for (const std::string& item : items) out += item;
}

std::string fingerprint(const Constant& constant, bool any_order) {
    std::string out;
    append_fingerprint(out, constant, any_order);
    return out;
}

std::string_view last_name(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

bool same_constant(const Constant& a, const Constant& b, Strictness strictness) {
    if (a.kind != b.kind) return false;
    if (strictness == Strictness::AnyValue) return true;
    if (strictness == Strictness::LastName) return last_name(a.text) == last_name(b.text);
    const bool any_order = strictness == Strictness::AnyOrder;
    return fingerprint(a, any_order) == fingerprint(b, any_order);
}

}  // namespace dynascope
