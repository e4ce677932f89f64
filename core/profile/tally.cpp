#include "profile/tally.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace dynascope::profile {
namespace {

constexpr int mantissa_bits = 6;
constexpr int buckets_per_doubling = 1 << (mantissa_bits - 1);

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
    const int bucket = (shift * buckets_per_doubling) + static_cast<int>(value >> shift);
    if (buckets_.empty()) lowest_ = bucket;
    if (bucket < lowest_) {
        buckets_.insert(buckets_.begin(), static_cast<std::size_t>(std::exchange(lowest_, bucket) - bucket),
                        0);
    }
    const auto index = static_cast<std::size_t>(bucket - lowest_);
    if (index >= buckets_.size()) buckets_.resize(index + 1);
    ++buckets_[index];
    ++size_;
}

double Spread::quantile(double share) const {
    std::uint64_t seen = 0;
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
        seen += buckets_[index];
        if (static_cast<double>(seen) < share * static_cast<double>(size_)) continue;
        const int bucket = lowest_ + static_cast<int>(index);
        const int shift = std::max((bucket / buckets_per_doubling) - 1, 0);
        return std::ldexp(bucket - (shift * buckets_per_doubling) + (shift > 0 ? 0.5 : 0.0), shift);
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
