#include "trace/framer.h"

#include <utility>

#include "trace/md5.h"
#include "trace/scanning.h"

namespace dynascope::trace {
namespace {

constexpr std::string_view kChecksumKey = R"("has_payload": ")";
constexpr std::size_t kChecksumDigits = 32;
constexpr std::string_view kStamp = "0000 00:00:00.000000 ";  // After the level's letter. 0 is any digit.
constexpr std::size_t kLongestPrefix = 4096;
constexpr std::size_t kMostBlankLines = 1000;  // At a payload's end.
constexpr std::size_t kNameIsWithin = 300;

struct Prefix {
    std::size_t start = 0;
    std::uint32_t process = 0;
    std::string_view json;
};

bool starts_with_stamp(std::string_view text) {
    const auto fits = [](char pattern, char c) { return pattern == '0' ? is_digit(c) : pattern == c; };
    return std::ranges::equal(kStamp, text.substr(0, kStamp.size()), fits);
}

// A header need not start its line: a progress bar leaves no line break, and a launcher adds labels.
std::optional<Prefix> find_prefix(std::string_view line) {
    for (std::size_t start = line.find('V'); start != kNowhere; start = line.find('V', start + 1)) {
        if (!starts_with_stamp(line.substr(start + 1))) continue;
        const std::string_view rest = line.substr(start + 1 + kStamp.size());
        const std::size_t end = rest.substr(0, kLongestPrefix).find("] ");
        if (end == kNowhere || end == 0 || !is_digit(rest[end - 1])) continue;
        const std::string_view json = rest.substr(end + 2);
        if (json.starts_with("{\"")) return Prefix{start, number_in(trimmed(rest.substr(0, end))), json};
    }
    return std::nullopt;
}

std::string_view name_in(std::string_view json) {
    json = json.substr(0, kNameIsWithin);
    take_until(json, R"("name": ")");
    return take_until(json, "\"");
}

// It is the header's last key or nearly, but older releases follow it with a stack.
std::string_view checksum_in(std::string_view header) {
    const std::size_t usual = header.size() - std::min<std::size_t>(header.size(), 64);
    std::size_t key = header.find(kChecksumKey, usual);
    if (key == kNowhere && header.ends_with("]}")) key = header.rfind(kChecksumKey);
    return key == kNowhere ? "" : header.substr(key + kChecksumKey.size(), kChecksumDigits);
}

std::string without_returns(std::string text) {
    std::erase(text, '\r');
    return text;
}

}  // namespace

std::vector<Record> Framer::feed(std::string_view bytes) {
    for (std::size_t end = bytes.find('\n'); end != kNowhere; end = bytes.find('\n')) {
        if (unfinished_line_.empty() && end <= largest_) {
            read_line(bytes.substr(0, end));
        } else {
            hold(bytes.substr(0, end));
            read_line(unfinished_line_);
            unfinished_line_.clear();
        }
        bytes.remove_prefix(end + 1);
    }
    hold(bytes);
    return std::exchange(ready_, {});
}

std::vector<Record> Framer::finish() {
    const bool stops_in_a_line = !unfinished_line_.empty();
    if (stops_in_a_line) {
        const std::uint64_t foreign = foreign_lines_;
        read_line(unfinished_line_);
        const bool began_a_header = foreign_lines_ > foreign && unfinished_line_.starts_with('V') &&
                                    (unfinished_line_.size() == 1 || is_digit(unfinished_line_[1]));
        unfinished_line_.clear();
        if (began_a_header && records_ > 0) {
            --foreign_lines_;
            close_record(false);
            ready_.push_back({.line = line_number_, .damage = Damage::kCutOff});
        }
    }
    close_record(stops_in_a_line);
    return std::exchange(ready_, {});
}

void Framer::hold(std::string_view part) {
    const std::size_t room = largest_ - unfinished_line_.size();
    line_is_too_long_ |= part.size() > room;
    unfinished_line_ += part.substr(0, room);
}

void Framer::read_line(std::string_view line) {
    ++line_number_;
    const bool is_too_long = std::exchange(line_is_too_long_, false);
    const bool has_margin = margin_ < line.size() && line[margin_] == '\t';
    if (line.starts_with('\t') || has_margin) {
        if (!is_open_ || checksum_.empty()) return pass_over(line);
        line.remove_prefix(line.starts_with('\t') ? 1 : margin_ + 1);
        if (ends_in_return_ && line.ends_with('\r')) line.remove_suffix(1);
        add_to_payload(line);
    } else if (trimmed(line).empty()) {  // An editor may have stripped the tab from an empty line.
        ++blank_lines_;
        return;
    } else if (!read_header(line)) {
        return pass_over(line);
    }
    if (is_too_long) record_.damage = Damage::kTooLarge;
}

bool Framer::read_header(std::string_view line) {
    const std::optional<Prefix> prefix = find_prefix(line);
    if (!prefix) return false;
    close_record(false);
    ++records_;
    is_open_ = true;
    margin_ = prefix->start;
    ends_in_return_ = line.ends_with('\r');
    payload_lines_ = blank_lines_ = 0;
    before_intrusion_.reset();

    const std::string_view header = trimmed(prefix->json);
    std::string_view keys = header.substr(2);
    record_.line = line_number_;
    record_.process = prefix->process;
    record_.kind = take_until(keys, "\"").substr(0, kNameIsWithin);
    record_.name = record_.kind == "artifact" ? name_in(keys) : "";
    record_.header = header;
    record_.payload.clear();
    record_.damage = Damage::kNone;
    checksum_ = checksum_in(header);
    return true;
}

void Framer::add_to_payload(std::string_view text) {
    const std::size_t breaks = std::exchange(blank_lines_, 0) + (payload_lines_++ > 0 ? 1 : 0);
    if (record_.payload.size() + breaks + text.size() > largest_) record_.damage = Damage::kTooLarge;
    if (record_.damage == Damage::kNone) record_.payload.append(breaks, '\n').append(text);
}

void Framer::pass_over(std::string_view line) {
    const bool is_remnant = (line.starts_with('\t') && !before_intrusion_) ||
                            line.find(kChecksumKey) != kNowhere ||
                            line.find(R"("frame_compile_id": )") != kNowhere;
    ++foreign_lines_;
    if (!before_intrusion_) before_intrusion_ = record_.payload.size();
    if (is_remnant && first_remnant_ == 0) first_remnant_ = line_number_;
    blank_lines_ = 0;
}

// Where the framing left a doubt, the checksum decides between the readings.
bool Framer::confirm_payload() {
    std::string& payload = record_.payload;
    if (md5(payload) == checksum_) return true;
    const auto accept = [&](std::string reading) {
        if (reading.size() == payload.size() || md5(reading) != checksum_) return false;
        payload = std::move(reading);
        return true;
    };
    return accept(payload.substr(0, before_intrusion_.value_or(payload.size()))) ||
           accept(payload + std::string(std::min(blank_lines_, kMostBlankLines), '\n')) ||
           accept(without_returns(payload));
}

void Framer::close_record(bool is_cut) {
    if (!std::exchange(is_open_, false)) return;
    if (record_.damage == Damage::kNone) {
        if (!record_.header.ends_with('}')) {
            record_.damage = Damage::kCutOff;
        } else if (!checksum_.empty() && !confirm_payload()) {
            record_.damage = is_cut ? Damage::kCutOff : Damage::kChecksum;
        }
    }
    if (record_.kind == "chromium_event") record_.name = name_in(record_.payload);
    const bool is_wanted = !wanted_ || wanted_->contains(record_.kind) || wanted_->contains(record_.name);
    if (is_wanted) {
        ready_.push_back(record_);
    } else if (record_.damage != Damage::kNone) {
        ready_.push_back({record_.line, record_.process, record_.kind, record_.name, "", "", record_.damage});
    }
}

}  // namespace dynascope::trace
