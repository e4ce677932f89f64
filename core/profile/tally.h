// Adds up the time of a job's calls, in memory that does not grow with their number.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace dynascope::profile {

using Nanoseconds = std::int64_t;

// A place where time is spent. The caller numbers them, from `first_free_site` on.
using Site = std::uint32_t;
inline constexpr Site unmeasured = 0;  // Our own work.
inline constexpr Site compiling = 1;
inline constexpr Site eager_backward = 2;
inline constexpr Site first_free_site = 3;

struct Spot {
    Site site = unmeasured;
    Site graph = 0;             // For a kernel: the graph that calls it,
    std::uint32_t ordinal = 0;  // and how many kernels that has called before.
    auto operator<=>(const Spot&) const = default;
};

// It lasts until the next one starts.
struct Segment {
    Spot spot;
    Nanoseconds start = 0;
    bool is_new_run = false;  // As opposed to going on after something that it called.
};

// A histogram with buckets about 3% wide.
class Spread {
  public:
    void add(Nanoseconds length);
    [[nodiscard]] double quantile(double share) const;
    [[nodiscard]] std::uint64_t size() const { return size_; }

  private:
    std::vector<std::uint64_t> buckets_;  // From the lowest in use to the highest.
    int lowest_ = 0;
    std::uint64_t size_ = 0;
};

struct Sum {
    std::uint64_t runs = 0;
    Nanoseconds time = 0;
};

struct Account {
    Sum steady;
    Sum warm_up;
    Spread spread;  // Of its time in each steady call.
    Sum pending;
    bool is_pending = false;
};

// The calls of one compiled function, or the backward passes that follow them.
struct Book {
    Account whole;
    Nanoseconds compiling = 0;
    Nanoseconds afterwards = 0;  // From the end of each steady call to whatever was measured next.
    std::map<Spot, Account> parts;
    std::vector<Segment> latest;  // The last steady call.
};

struct Root {
    Site function = 0;
    bool is_backward = false;
    auto operator<=>(const Root&) const = default;
};

struct Stretch {
    Root root;
    bool is_warm_up = false;
    bool begins_call = true;  // A very long call is added in several stretches.
    bool ends_call = true;
};

class Tally {
  public:
    // The last segment only marks the end.
    void add(const Stretch& stretch, std::span<const Segment> segments);
    void add_pause(Root root, Nanoseconds length) { books_[root].afterwards += length; }
    [[nodiscard]] const std::map<Root, Book>& books() const { return books_; }

  private:
    std::map<Root, Book> books_;
    std::vector<Account*> pending_;
};

}  // namespace dynascope::profile
