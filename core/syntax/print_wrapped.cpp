// Keeps lines within a width, by breaking them inside brackets. Without a width, a statement is one line.
#include <algorithm>

#include "syntax/writer.h"

namespace dynascope {
namespace {

bool is_short(const Expr* item) { return item != nullptr && item->items.empty(); }

}  // namespace

std::size_t Writer::column() const {
    const std::string_view text = out_.since(0);
    return text.size() - (text.rfind('\n') + 1);
}

// Writes on one line, and takes that back unless it leaves `room` columns for what follows.
bool Writer::fits(std::size_t room, const std::function<void()>& write) {
    const std::size_t size = out_.size();
    const std::size_t opaques = opaques_.size();
    const std::size_t builtins = bare_builtins_.size();
    const std::size_t width = std::exchange(width_, 0);
    write();
    width_ = width;
    constexpr std::size_t kUsualExplanation = 60;  // of a constant that has no literal
    if (opaques_.size() > opaques) room += kUsualExplanation;
    if (bare_builtins_.size() > builtins) room += kUsualExplanation / 3;
    if (column() + room <= width) return true;
    out_.truncate(size);
    opaques_.resize(opaques);
    bare_builtins_.resize(builtins);
    return false;
}

void Writer::continue_line() {
    end_line();
    out_.repeat(' ', depth_ * kIndentWidth);
}

// Names and literals, with few other items among them, fill each line.
// Longer items share one line if they can, and otherwise each has its own.
void Writer::broken(char open, Exprs items, char close) {
    out_.open(open);
    ++depth_;
    continue_line();
    const bool fills = std::cmp_greater(std::ranges::count_if(items, is_short), items.size() * 7 / 8);
    if (fits(1, [&] { separated(items, ", ", [this](const Expr& each) { named(each); }); })) {
        out_.put(',');
        items = {};
    }
    for (bool is_first = true; const Expr* each : items) {
        const auto append = [&] {
            out_.put(' ');
            named(*each);
        };
        if (std::exchange(is_first, false)) {
            named(*each);
        } else if (!fills || !fits(1, append)) {
            continue_line();
            named(*each);
        }
        out_.put(',');
    }
    --depth_;
    continue_line();
    out_.close(close);
}

void Writer::wrapped_display(char open, Exprs items, char close, bool last_comma) {
    constexpr std::size_t kClosingBrackets = 2;
    if (fits(kClosingBrackets, [&] { display(open, items, close, last_comma); })) return;
    const bool hugs = items.size() == 1 && !last_comma && item(items, 0).kind >= ExprKind::Tuple &&
                      items[0]->kind <= ExprKind::Dict;
    if (!hugs) return broken(open, items, close);
    out_.open(open);
    named(*items[0]);
    out_.close(close);
}

// Where a line ends between two parameters, a comma and a space stand.
void Writer::wrap_parameters(std::size_t start) {
    const std::string flat(out_.since(start));
    if (width_ == 0 || column() + 2 <= width_ || flat.find_first_of("=:") != std::string::npos) return;
    out_.truncate(start);
    ++depth_;
    for (std::size_t at = 0; at < flat.size();) {
        const std::string_view parameter = std::string_view(flat).substr(at, flat.find(", ", at) - at);
        if (at == 0 || column() + parameter.size() + 2 > width_) {
            continue_line();
        } else {
            out_.put(' ');
        }
        out_.put(parameter);
        out_.put(',');
        at += parameter.size() + 2;
    }
    --depth_;
    continue_line();
}

}  // namespace dynascope
