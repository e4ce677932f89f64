#include "syntax/numbers.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>
#include <vector>

#include "bytecode/versions.h"

namespace dynascope {
namespace {

constexpr unsigned kDigitBits = 15;
// 952 digits of 15 bits stay within the 4,300 decimal digits that CPython agrees to parse.
constexpr std::size_t kMostDigitsInDecimal = 952;

void write_integer(Output& out, std::int64_t value, std::size_t width = 0) {
    std::array<char, 24> text{};
    const std::string_view digits(text.data(), std::to_chars(text.data(), &text.back(), value).ptr);
    if (digits.size() < width) out.repeat('0', width - digits.size());
    out.put(digits);
}

void write_hexadecimal(Output& out, std::span<const std::uint16_t> digits) {
    out.put("0x");
    bool started = false;
    for (std::size_t nibble = ((digits.size() * kDigitBits) + 3) / 4; nibble-- > 0;) {
        const std::size_t index = nibble * 4 / kDigitBits;
        const std::uint32_t above = index + 1 < digits.size() ? digits[index + 1] : 0;
        const std::uint32_t value =
            (((above << kDigitBits) | digits[index]) >> (nibble * 4 % kDigitBits)) & 15U;
        started = started || value != 0 || nibble == 0;
        if (started) out.put(std::string_view("0123456789ABCDEF")[value]);
    }
}

void write_decimal(Output& out, std::span<const std::uint16_t> digits) {
    constexpr std::int64_t kBase = 100'000'000'000'000;
    constexpr std::size_t kBaseWidth = 14;
    std::vector<std::int64_t> groups{0};
    for (const std::uint16_t digit : std::views::reverse(digits)) {
        std::int64_t carry = digit;
        for (std::int64_t& group : groups) {
            carry += group * (std::int64_t{1} << kDigitBits);
            group = carry % kBase;
            carry /= kBase;
        }
        if (carry != 0) groups.push_back(carry);
    }
    std::size_t width = 0;
    for (const std::int64_t group : std::views::reverse(groups)) {
        write_integer(out, group, std::exchange(width, kBaseWidth));
    }
}

// As repr() does, for a finite value without a sign. `point` adds ".0" to a whole number.
void write_finite(Output& out, double value, bool point) {
    std::array<char, 32> text{};
    const bool plain = value == 0 || (value >= 1e-4 && value < 1e16);
    const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
    const std::string_view digits(text.data(), std::to_chars(text.data(), &text.back(), value, format).ptr);
    out.put(digits);
    if (point && plain && digits.find('.') == std::string_view::npos) out.put(".0");
}

// The sign of the NaN that arithmetic gives depends on the processor.
bool needs_minus(double value) {
    if (!std::isnan(value)) return std::signbit(value);
    const volatile double infinity = std::numeric_limits<double>::infinity();
    const double other = infinity;
    return std::signbit(value) != std::signbit(infinity - other);
}

void write_magnitude(Output& out, double value, std::string_view suffix, bool point) {
    if (std::isnan(value)) {
        out.open('(');
        out.put(suffix.empty() ? "1e999 - 1e999" : "1e999j - 1e999j");
        out.close(')');
        return;
    }
    if (std::isinf(value)) {
        out.put("1e999");
    } else {
        write_finite(out, std::fabs(value), point);
    }
    out.put(suffix);
}

void write_real(Output& out, double value, bool point) {
    if (needs_minus(value)) out.put('-');
    write_magnitude(out, value, "", point || (value == 0 && std::signbit(value)));
}

// Adding a real to an imaginary number loses some signs of zero, and from 3.14 not the same ones.
enum class ComplexForm : std::uint8_t { Imaginary, Sum, Difference, Opposite, ZeroProduct };

ComplexForm form_of(double real, double imaginary, Version version) {
    const bool negative = needs_minus(imaginary);
    if (real == 0 && std::signbit(real) == negative) return ComplexForm::Imaginary;
    if (real == 0 && std::signbit(real)) {
        if (imaginary != 0) return ComplexForm::Opposite;
        return !python::has_mixed_complex_arithmetic(version) ? ComplexForm::Difference
                                                              : ComplexForm::ZeroProduct;
    }
    if (!negative) return ComplexForm::Sum;
    // Subtracting a NaN keeps its sign, so that needs a NaN that is already negated.
    if (std::isnan(imaginary)) return ComplexForm::Sum;
    return imaginary == 0 && !python::has_mixed_complex_arithmetic(version) ? ComplexForm::Opposite
                                                                            : ComplexForm::Difference;
}

void write_complex(Output& out, double real, double imaginary, Version version) {
    const ComplexForm form = form_of(real, imaginary, version);
    if (form == ComplexForm::ZeroProduct) return out.put("0j * (-1 + 0j)");
    if (form == ComplexForm::Opposite) {
        out.put('-');
        out.open('(');
        write_complex(out, -real, -imaginary, version);
        return out.close(')');
    }
    if (form != ComplexForm::Imaginary) {
        write_real(out, real, false);
        out.put(form == ComplexForm::Sum ? " + " : " - ");
    }
    if (form != ComplexForm::Difference && needs_minus(imaginary)) out.put('-');
    write_magnitude(out, imaginary, "j", false);
}

}  // namespace

bool has_spelling(double value) {
    constexpr std::uint64_t kQuietNanWithoutSign = 0xFFF0'0000'0000'0000;
    return !std::isnan(value) || std::bit_cast<std::uint64_t>(value) << 1U == kQuietNanWithoutSign;
}

NumberShape shape_of(const Constant& number, Version version) {
    const auto negated_if = [](bool minus) { return minus ? NumberShape::Negated : NumberShape::Plain; };
    if (number.kind == ConstantKind::Float) return negated_if(needs_minus(number.real));
    if (number.kind != ConstantKind::Complex) return negated_if(number.integer < 0);
    switch (form_of(number.real, number.imaginary, version)) {
        case ComplexForm::Imaginary: return negated_if(needs_minus(number.imaginary));
        case ComplexForm::Opposite: return NumberShape::Negated;
        case ComplexForm::ZeroProduct: return NumberShape::Product;
        default: return NumberShape::Sum;
    }
}

void write_number(Output& out, const Constant& number, Version version) {
    switch (number.kind) {
        case ConstantKind::Int: return write_integer(out, number.integer);
        case ConstantKind::Float: return write_real(out, number.real, true);
        case ConstantKind::Complex: return write_complex(out, number.real, number.imaginary, version);
        default:
            if (number.integer < 0) out.put('-');
            if (number.digits.size() > kMostDigitsInDecimal) return write_hexadecimal(out, number.digits);
            return write_decimal(out, number.digits);
    }
}

}  // namespace dynascope
