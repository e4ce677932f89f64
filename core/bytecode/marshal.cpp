#include "bytecode/marshal.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "bytecode/builder.h"
#include "support/error.h"

namespace dynascope {
namespace {

using Bytes = std::span<const std::uint8_t>;

constexpr std::uint8_t kRemembered = 0x80;  // later values may refer back to this one
constexpr std::uint8_t kLocalKind = 0x20;
constexpr std::uint8_t kCellKind = 0x40;
constexpr std::uint8_t kFreeKind = 0x80;

[[noreturn]] void damaged(std::string_view cause) {
    throw FormatError("the data is damaged: " + std::string(cause));
}

[[noreturn]] void truncated(std::size_t needed, std::size_t left) {
    throw FormatError("the data is truncated, or a length in it is wrong: " + std::to_string(needed) +
                      " bytes are needed where " + std::to_string(left) + " are left");
}

std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

bool is_ascii(Bytes bytes) {
    std::uint8_t all = 0;
    for (const std::uint8_t byte : bytes) all |= byte;
    return all < 0x80;
}

// Surrogates pass, as they do in CPython's reader.
bool is_utf8(Bytes bytes) {
    for (std::size_t at = 0; at < bytes.size();) {
        const std::uint8_t first = bytes[at++];
        if (first < 0x80) continue;
        const int length = std::countl_one(first);
        if (length < 2 || length > 4 || bytes.size() - at < static_cast<std::size_t>(length - 1))
            return false;
        std::uint32_t point = first & (0x7F >> length);
        for (int part = 1; part < length; ++part, ++at) {
            if ((bytes[at] & 0xC0) != 0x80) return false;
            point = (point << 6) | (bytes[at] & 63);
        }
        const std::uint32_t smallest = length == 2 ? 0x80 : 1U << ((5 * length) - 4);
        if (point < smallest || point > 0x10FFFF) return false;
    }
    return true;
}

class MarshalReader {
  public:
    MarshalReader(Bytes bytes, Version version, Arena& arena)
        : rest_(bytes), version_(version), builder_(arena, bytes.size()) {}

    const Constant* value(std::uint32_t depth) {
        CodeBuilder::check_depth(depth);
        const std::uint8_t head = byte();
        const char type = static_cast<char>(head & ~kRemembered);
        switch (type) {
            case 'N': return CodeBuilder::singleton(ConstantKind::None);
            case 'T': return CodeBuilder::singleton(ConstantKind::True);
            case 'F': return CodeBuilder::singleton(ConstantKind::False);
            case '.': return CodeBuilder::singleton(ConstantKind::Ellipsis);
            case 'S': return opaque("StopIteration");
            case 'r': return reference();
            default: break;
        }
        if ((head & kRemembered) == 0) return new_value(type, depth);
        const std::size_t index = remembered_.size();
        remembered_.push_back(nullptr);
        const Constant* result = new_value(type, depth);
        remembered_[index] = result;
        return result;
    }

  private:
    Bytes take(std::size_t count) {
        if (count > rest_.size()) truncated(count, rest_.size());
        const Bytes taken = rest_.first(count);
        rest_ = rest_.subspan(count);
        return taken;
    }

    template <class Unsigned>
    Unsigned little_endian() {
        const Bytes bytes = take(sizeof(Unsigned));
        std::uint64_t value = 0;
        for (std::size_t at = 0; at < sizeof(Unsigned); ++at) value |= std::uint64_t{bytes[at]} << (8 * at);
        return static_cast<Unsigned>(value);
    }

    std::uint8_t byte() { return take(1)[0]; }
    std::uint32_t word() { return little_endian<std::uint32_t>(); }
    double binary_float() { return std::bit_cast<double>(little_endian<std::uint64_t>()); }

    double text_float() {
        const std::string text(as_text(take(byte())));
        char* end = nullptr;
        const double value = std::strtod(text.c_str(), &end);
        if (text.empty() || end != text.c_str() + text.size()) damaged("a float is not a number");
        return value;
    }

    const Constant* reference() {
        const std::uint32_t index = word();
        if (index >= remembered_.size()) damaged("a reference leads to no earlier value");
        if (remembered_[index] == nullptr) damaged("a cyclic reference makes a value contain itself");
        return remembered_[index];
    }

    const Constant* new_value(char type, std::uint32_t depth) {
        using enum ConstantKind;
        switch (type) {
            case 'i': return builder_.add({.kind = Int, .integer = static_cast<std::int32_t>(word())});
            case 'l': return long_integer();
            case 'g': return builder_.add({.kind = Float, .real = binary_float()});
            case 'f': return builder_.add({.kind = Float, .real = text_float()});
            case 'y':
                return builder_.add({.kind = Complex, .real = binary_float(), .imaginary = binary_float()});
            case 'x': return builder_.add({.kind = Complex, .real = text_float(), .imaginary = text_float()});
            case 's': return builder_.add({.kind = Bytes, .text = as_text(take(word()))});
            case 'u':
            case 't': return string(word(), is_utf8);
            case 'a':
            case 'A': return string(word(), is_ascii);
            case 'z':
            case 'Z': return string(byte(), is_ascii);
            case '(': return builder_.add({.kind = Tuple, .items = items(word(), depth)});
            case ')': return builder_.add({.kind = Tuple, .items = items(byte(), depth)});
            case '>': return builder_.add({.kind = FrozenSet, .items = items(word(), depth)});
            case ':': return builder_.add({.kind = Slice, .items = items(3, depth)});
            case '[': items(word(), depth); return opaque("<list>");
            case '<': items(word(), depth); return opaque("<set>");
            case '{': skip_dictionary(depth); return opaque("<dict>");
            case '}': skip_dictionary(depth); return opaque("<frozendict>");
            case 'c': return code(depth);
            default: damaged("a value has the unknown type " + std::to_string(type));
        }
    }

    // Only hand-made code holds these. The position is their identity.
    const Constant* opaque(std::string_view text) {
        return builder_.add({.kind = ConstantKind::Opaque, .integer = std::ssize(rest_), .text = text});
    }

    void skip_dictionary(std::uint32_t depth) {
        while (rest_.empty() || rest_[0] != '0') items(2, depth);
        byte();
    }

    const Constant* string(std::size_t size, bool (*is_valid)(Bytes)) {
        const Bytes bytes = take(size);
        if (!is_valid(bytes)) damaged("a string is not valid UTF-8");
        return builder_.add({.kind = ConstantKind::Str, .text = as_text(bytes)});
    }

    const Constant* long_integer() {
        const std::int64_t count = static_cast<std::int32_t>(word());
        const Bytes bytes = take(2 * static_cast<std::size_t>(std::abs(count)));
        const std::span<std::uint16_t> digits = builder_.arena().array<std::uint16_t>(bytes.size() / 2);
        for (std::size_t at = 0; at < digits.size(); ++at) {
            digits[at] = static_cast<std::uint16_t>(bytes[2 * at] | (bytes[(2 * at) + 1] << 8));
            if (digits[at] >= 1 << 15) damaged("an integer has a digit out of range");
        }
        return builder_.add_integer(digits, count < 0);
    }

    std::span<const Constant* const> items(std::size_t count, std::uint32_t depth) {
        // Each item takes a byte at least, and so does each that the enclosing containers still await.
        if (awaited_ + count > rest_.size()) {
            throw FormatError(
                "the data is truncated, or a length in it is wrong: " + std::to_string(awaited_ + count) +
                " items cannot fit in " + std::to_string(rest_.size()) + " bytes");
        }
        awaited_ += count;
        const std::span<const Constant*> result = builder_.arena().array<const Constant*>(count);
        for (const Constant*& item : result) {
            --awaited_;
            item = value(depth + 1);
        }
        return result;
    }

    // A code object in place of a field is refused unread: it would nest without adding to `depth`.
    const Constant& field(ConstantKind kind, std::uint32_t depth) {
        const bool is_code = !rest_.empty() && (rest_[0] & ~kRemembered) == 'c';
        const Constant* result = is_code ? nullptr : value(depth);
        if (result == nullptr || result->kind != kind) damaged("a field of a code object has the wrong type");
        return *result;
    }

    std::string_view text_field(std::uint32_t depth) { return field(ConstantKind::Str, depth).text; }

    Bytes bytes_field(std::uint32_t depth) {
        const std::string_view text = field(ConstantKind::Bytes, depth).text;
        return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
    }

    std::span<const std::string_view> names_field(std::uint32_t depth) {
        const std::span<const Constant* const> values = field(ConstantKind::Tuple, depth).items;
        const std::span<std::string_view> names = builder_.arena().array<std::string_view>(values.size());
        std::ranges::transform(values, names.begin(), [](const Constant* name) {
            if (name->kind != ConstantKind::Str) damaged("a name is not a string");
            return name->text;
        });
        return names;
    }

    void read_variables(Code& code, std::uint32_t depth) {
        const std::span<const std::string_view> names = names_field(depth);
        if (version_ == 10) {
            const std::span<const std::string_view> frees = names_field(depth);
            const std::span<const std::string_view> cells = names_field(depth);
            builder_.lay_out_variables(code, names, cells, frees);
            return;
        }
        const Bytes kinds = bytes_field(depth);
        if (kinds.size() != names.size()) damaged("variables and their kinds differ in number");
        const std::span<Variable> variables = builder_.arena().array<Variable>(names.size());
        for (std::size_t at = 0; at < names.size(); ++at) {
            variables[at] = {names[at], (kinds[at] & kLocalKind) != 0, (kinds[at] & kCellKind) != 0,
                             (kinds[at] & kFreeKind) != 0};
        }
        code.variables = variables;
    }

    const Constant* code(std::uint32_t depth) {
        Code code{.version = version_};
        code.positional_count = word();
        code.positional_only_count = word();
        code.keyword_only_count = word();
        take(version_ == 10 ? 8 : 4);  // the number of locals and the size of the stack
        code.flags = word();
        code.instructions = bytes_field(depth);
        code.constants = field(ConstantKind::Tuple, depth).items;
        code.names = names_field(depth);
        read_variables(code, depth);
        code.filename = text_field(depth);
        code.name = text_field(depth);
        code.qualified_name = version_ == 10 ? code.name : text_field(depth);
        code.first_line = static_cast<std::int32_t>(word());
        code.line_table = bytes_field(depth);
        if (version_ > 10) code.exception_table = bytes_field(depth);
        return builder_.add_code(code);
    }

    Bytes rest_;
    Version version_;
    CodeBuilder builder_;
    std::vector<const Constant*> remembered_;  // null while the value is still being read
    std::size_t awaited_ = 0;
};

}  // namespace

const Code& read_marshal(Bytes bytes, Version version, Arena& arena) {
    if (bytes.size() > kLargestInput) {
        throw FormatError("the data is larger than the limit of " + std::to_string(kLargestInput >> 20) +
                          " MiB");
    }
    const Constant* value = MarshalReader(bytes, version, arena).value(0);
    if (value->kind != ConstantKind::Code) throw FormatError("the data holds no code object");
    return *value->code;
}

}  // namespace dynascope
