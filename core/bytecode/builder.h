// Makes constants and code objects for both readers, that of marshal data and that of live objects,
// so that the rest of the core gets the same guarantees from either.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "bytecode/code.h"
#include "support/arena.h"

namespace dynascope {

constexpr std::uint32_t kDeepestNesting = 400;  // of constants and code objects in each other
constexpr std::size_t kLargestInput = std::size_t{128} << 20;

// Every method throws FormatError for a value that is malformed or past a limit.
class CodeBuilder {
  public:
    // Values can share parts, so a few bytes can stand for an endless text. `input_size` bounds that text.
    CodeBuilder(Arena& arena, std::size_t input_size);

    [[nodiscard]] Arena& arena() const { return *arena_; }

    // Readers call this as they descend, before their own recursion gets deep.
    static void check_depth(std::uint32_t depth) {
        if (depth > kDeepestNesting) refuse_depth();
    }

    static const Constant* singleton(ConstantKind kind);
    const Constant* add(const Constant& constant);
    const Constant* add_integer(std::span<const std::uint16_t> digits, bool negative);
    const Constant* add_code(const Code& code);

    // Fills `variables` and `cell_slots` from co_varnames, co_cellvars and co_freevars.
    void lay_out_variables(Code& code, std::span<const std::string_view> locals,
                           std::span<const std::string_view> cells, std::span<const std::string_view> frees);

  private:
    const Constant* keep(const Constant& constant, std::uint64_t size, std::uint32_t depth);
    void check_size(std::uint64_t size) const {
        if (size > largest_size_) refuse_size();
    }
    [[noreturn]] static void refuse_depth();
    [[noreturn]] void refuse_size() const;

    Arena* arena_;
    std::uint64_t largest_size_;
    std::uint64_t spent_ = 0;
};

}  // namespace dynascope
