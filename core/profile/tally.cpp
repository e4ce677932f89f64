#include "profile/tally.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace dynascope::profile {
namespace {

constexpr int mantissa_bits = 6;

void settle(Account& account, const Stretch& stretch) {
    const Sum added = std::exchange(account.pending, {});
    Sum& sum = stretch.is_warm_up ? account.warm_up : account.steady;
    sum.runs += added.runs;
    sum.time += added.time;
    account.is_pending = false;
    if (!stretch.is_warm_up && stretch.begins_call && stretch.ends_call) account.spread.add(added.time);
}

}  // namespace

void Spread::add(Nanoseconds length) {
    const auto value = static_cast<std::uint64_t>(std::max<Nanoseconds>(length, 0));
    const int shift = std::max(static_cast<int>(std::bit_width(value)) - mantissa_bits, 0);
    ++buckets_[(shift << mantissa_bits) + static_cast<int>(value >> shift)];
    ++size_;
}

double Spread::quantile(double share) const {
    std::uint64_t seen = 0;
    for (const auto& [bucket, count] : buckets_) {
        seen += count;
        if (static_cast<double>(seen) < share * static_cast<double>(size_)) continue;
        const int shift = bucket >> mantissa_bits;
        return std::ldexp((bucket & ((1 << mantissa_bits) - 1)) + (shift > 0 ? 0.5 : 0.0), shift);
    }
    return 0;
}

void Tally::add(const Stretch& stretch, std::span<const Segment> segments) {
    Book& book = books_[stretch.root];
    book.whole.pending.runs = stretch.begins_call ? 1 : 0;
    for (std::size_t i = 0; i + 1 < segments.size(); ++i) {
        const Segment& segment = segments[i];
        const Nanoseconds length = segments[i + 1].start - segment.start;
        if (segment.spot.site == compiling) book.compiling += length;
        if (segment.spot.site == compiling || segment.spot.site == unmeasured) continue;
        Account& account = book.parts[segment.spot];
        if (!std::exchange(account.is_pending, true)) pending_.push_back(&account);
        account.pending.runs += segment.is_new_run ? 1 : 0;
        account.pending.time += length;
        book.whole.pending.time += length;
    }
    settle(book.whole, stretch);
    for (Account* account : pending_) settle(*account, stretch);
    pending_.clear();
    if (!stretch.is_warm_up) book.latest.assign(segments.begin(), segments.end());
}

}  // namespace dynascope::profile
