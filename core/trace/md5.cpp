#include "trace/md5.h"

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

namespace dynascope::trace {
namespace {

using State = std::array<std::uint32_t, 4>;
constexpr std::size_t kBlock = 64;

// floor(2^32 * |sin(step + 1)|)
constexpr std::array<std::uint32_t, 64> kSines = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391};
constexpr std::array<int, 16> kShifts = {7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21};

std::uint32_t word_at(std::string_view block, std::size_t index) {
    const auto byte = [&](std::size_t at) -> std::uint32_t {
        return static_cast<unsigned char>(block[4 * index + at]);
    };
    return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
}

// Each step waits for the one before, which wrote `b`. So all that does not depend on `b` is added first.
template <std::size_t kStep>
[[gnu::always_inline]] inline void mix(State& state, std::string_view block) {
    constexpr std::size_t kRound = kStep / 16;
    constexpr std::array<std::size_t, 4> kWords = {kStep, 5 * kStep + 1, 3 * kStep + 5, 7 * kStep};
    const auto [a, b, c, d] = state;
    std::uint32_t sum = a + kSines[kStep] + word_at(block, kWords[kRound] % 16);
    if constexpr (kRound == 0) sum += d ^ (b & (c ^ d));
    if constexpr (kRound == 1) sum = (sum + (c & ~d)) + (b & d);
    if constexpr (kRound == 2) sum += b ^ (c ^ d);
    if constexpr (kRound == 3) sum += c ^ (b | ~d);
    state = {d, b + std::rotl(sum, kShifts[4 * kRound + kStep % 4]), b, c};
}

template <std::size_t... kSteps>
State absorb(State state, std::string_view blocks, std::index_sequence<kSteps...> /*steps*/) {
    for (; blocks.size() >= kBlock; blocks.remove_prefix(kBlock)) {
        State mixed = state;
        (mix<kSteps>(mixed, blocks), ...);
        state = {state[0] + mixed[0], state[1] + mixed[1], state[2] + mixed[2], state[3] + mixed[3]};
    }
    return state;
}

}  // namespace

std::string md5(std::string_view data) {
    std::string tail(data.substr(data.size() - data.size() % kBlock));
    tail += '\x80';
    tail.resize(tail.size() + 8 <= kBlock ? kBlock - 8 : 2 * kBlock - 8);
    const std::uint64_t bits = std::uint64_t{data.size()} * 8;
    for (int shift = 0; shift < 64; shift += 8) tail += static_cast<char>(bits >> shift);

    State state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};
    for (const std::string_view blocks : {data, std::string_view(tail)}) {
        state = absorb(state, blocks, std::make_index_sequence<kBlock>());
    }
    std::string digest;
    for (const std::uint32_t word : state) {
        for (const int shift : {4, 0, 12, 8, 20, 16, 28, 24})
            digest += "0123456789abcdef"[word >> shift & 15];
    }
    return digest;
}

}  // namespace dynascope::trace
