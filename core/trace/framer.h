// Cuts a TORCH_TRACE log into records as its bytes arrive, and holds each payload against its checksum.
//
// A record is a header line, `V1225 15:02:14.475000 PID file.py:LINE] {json}`, and then the lines of its
// payload, each behind a tab. The JSON is left to the caller.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace dynascope::trace {

// Of a line and of a payload. The largest seen are generated programs of some tens of megabytes.
inline constexpr std::size_t kLargestRecord = std::size_t{1} << 29;

enum class Damage : std::uint8_t { kNone, kChecksum, kCutOff, kTooLarge };

struct Record {
    std::uint64_t line = 0;  // Of the header, from 1.
    std::uint32_t process = 0;
    std::string kind;  // The header's first key.
    std::string name;  // An artifact's or a chromium event's own; else empty.
    std::string header;
    std::string payload;
    Damage damage = Damage::kNone;
};

class Framer {
  public:
    using Names = std::set<std::string, std::less<>>;

    // With `wanted`, only records of those kinds or names are returned, and any that is damaged.
    explicit Framer(std::optional<Names> wanted = {}, std::size_t largest = kLargestRecord)
        : wanted_(std::move(wanted)), largest_(largest) {}

    // The records that these bytes complete.
    std::vector<Record> feed(std::string_view bytes);
    std::vector<Record> finish();

    [[nodiscard]] std::uint64_t records() const { return records_; }
    // Lines that belong to no record: other output, or what is left of a record without its header.
    [[nodiscard]] std::uint64_t foreign_lines() const { return foreign_lines_; }
    // The first of those that shows a record to be lost, or 0.
    [[nodiscard]] std::uint64_t first_remnant() const { return first_remnant_; }

  private:
    void hold(std::string_view part);
    void read_line(std::string_view line);
    bool read_header(std::string_view line);
    void add_to_payload(std::string_view text);
    void pass_over(std::string_view line);
    void close_record(bool is_cut);
    [[nodiscard]] bool confirm_payload();

    std::optional<Names> wanted_;
    std::size_t largest_;
    std::vector<Record> ready_;
    std::string unfinished_line_;
    bool line_is_too_long_ = false;
    std::uint64_t line_number_ = 0;
    std::uint64_t records_ = 0;
    std::uint64_t foreign_lines_ = 0;
    std::uint64_t first_remnant_ = 0;

    // The record being read. Its buffers serve the next one too, unless it is handed out.
    bool is_open_ = false;
    Record record_;
    std::string checksum_;
    std::size_t margin_ = 0;  // The width of a label that a launcher puts before every line.
    bool ends_in_return_ = false;
    std::size_t payload_lines_ = 0;
    std::size_t blank_lines_ = 0;                  // Met since the payload's last line.
    std::optional<std::size_t> before_intrusion_;  // The payload's size when other output first came.
};

}  // namespace dynascope::trace
