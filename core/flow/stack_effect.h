// What each operation does to the stack along `next`. Values that are only read count as popped and pushed
// again.
#pragma once

#include <array>
#include <bit>

#include "flow/graph.h"

namespace dynascope {

struct StackEffect {
    std::int32_t pops = 0;
    std::int32_t pushes = 0;
};

constexpr StackEffect stack_effect(Op op, std::int32_t n, std::int32_t flag) {
    // clang-format off
    switch (op) {
        case Op::Constant: case Op::Load: case Op::LoadCell: case Op::AssertionError: case Op::Builtin:
        case Op::BuildClass: case Op::Locals: case Op::WithExcept:
            return {0, 1};
        case Op::Attribute: case Op::Unary: case Op::ToBool: case Op::ListToTuple: case Op::GenericBase:
        case Op::TypeAlias: case Op::Iterate: case Op::Yield: case Op::YieldFrom: case Op::Await: case Op::Negate:
        case Op::EnterWith: case Op::Convert:
            return {1, 1};
        case Op::Subscript: case Op::Binary: case Op::InPlace: case Op::Compare: case Op::BuildTemplate:
        case Op::SetFunctionPart: case Op::TypeParameterDefault: case Op::SetTypeParameters: case Op::And:
        case Op::Or: case Op::ChainLink: case Op::Import:
            return {2, 1};
        case Op::SuperAttribute: case Op::Slice: case Op::IfElse:
            return {3, 1};
        case Op::BuildSlice: case Op::BuildTuple: case Op::BuildList: case Op::BuildSet: case Op::BuildString:
            return {n, 1};
        case Op::BuildDict: return {2 * n, 1};
        case Op::BuildKeyedDict: case Op::Format: case Op::TypeParameter: return {n + 1, 1};
        case Op::Interpolation: return {n + 2, 1};
        case Op::ListAppend: case Op::SetAdd: case Op::ListExtend: case Op::SetUpdate: case Op::DictUpdate:
        case Op::DictMerge:
            return {n + 1, n};
        case Op::DictAdd: return {n + 2, n};
        case Op::Call: return {n + 1 + flag, 1};
        case Op::CallUnpacked: return {2 + flag, 1};
        case Op::MakeFunction: return {1 + flag + std::popcount(static_cast<unsigned>(n)), 1};
        case Op::Accumulator: case Op::ImportFrom: case Op::Length: case Op::IsSequence: case Op::IsMapping:
        case Op::ForIter:
            return {1, 2};
        case Op::Copy: return {n, n + 1};
        case Op::Swap: return {n, n};
        case Op::Unpack: return {1, n};
        case Op::UnpackStarred: return {1, (n & 0xff) + 1 + (n >> 8)};
        case Op::Pop: case Op::Store: case Op::DeleteAttribute: case Op::ImportStar: case Op::Display:
        case Op::Branch: case Op::ExceptMatch: case Op::Return: case Op::Filter: case Op::Comprehension:
            return {1, 0};
        case Op::StoreAttribute: case Op::DeleteSubscript: return {2, 0};
        case Op::StoreSubscript: return {3, 0};
        case Op::StoreSlice: return {4, 0};
        case Op::MatchKeys: return {2, 3 + flag};   // 3.10 adds a truth value to both
        case Op::MatchClass: return {3, 1 + flag};
        case Op::CopyWithoutKeys: return {2, 2};
        case Op::Case: return {1, flag};
        case Op::Raise: return {n, 0};
        default: return {0, 0};
    }
    // clang-format on
}

// For the operations whose effect depends on nothing else, which are most of those that run. The rest have
// negative `pops`.
inline constexpr auto kFixedEffects = [] {
    std::array<StackEffect, static_cast<std::size_t>(Op::End) + 1> table{};
    for (std::uint8_t number = 0; StackEffect& effect : table) {
        const auto op = static_cast<Op>(number++);
        effect = stack_effect(op, 0, 0);
        const StackEffect other = stack_effect(op, 1, 1);
        if (other.pops != effect.pops || other.pushes != effect.pushes) effect.pops = -1;
    }
    return table;
}();

inline StackEffect stack_effect(const Node& node) {
    const StackEffect fixed = kFixedEffects[static_cast<std::size_t>(node.op)];
    return fixed.pops >= 0 ? fixed : stack_effect(node.op, node.arg, node.flag);
}

}  // namespace dynascope
