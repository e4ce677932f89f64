#include "profiler.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <tuple>

#include "probes.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

using profile::Nanoseconds;
using profile::Site;
using SegmentRow = std::tuple<Site, Site, std::uint32_t, Nanoseconds, bool>;

constexpr std::size_t most_idle_threads = 64;
constexpr Nanoseconds saving_interval = 300;  // In times the last save's length.

std::vector<SegmentRow> rows(std::span<const profile::Segment> segments) {
    std::vector<SegmentRow> found;
    for (const auto& [spot, start, is_new_run] : segments) {
        found.emplace_back(spot.site, spot.graph, spot.ordinal, start, is_new_run);
    }
    return found;
}

nb::tuple describe(const profile::Account& account) {
    const profile::Spread& spread = account.spread;
    return nb::make_tuple(account.steady.runs, account.steady.time, account.warm_up.runs,
                          account.warm_up.time, spread.quantile(0.5), spread.quantile(0.25),
                          spread.quantile(0.75), spread.size());
}

nb::list books(const profile::Tally& tally) {
    nb::list found;
    for (const auto& [root, book] : tally.books()) {
        nb::list parts;
        for (const auto& [spot, account] : book.parts) {
            parts.append(nb::make_tuple(spot.site, spot.graph, spot.ordinal, describe(account)));
        }
        found.append(nb::make_tuple(root.function, root.is_backward, describe(book.whole), book.compiling,
                                    book.afterwards, parts, rows(book.latest)));
    }
    return found;
}

void add_call(profile::Tally& tally, Site function, bool is_backward, const std::vector<SegmentRow>& given) {
    std::vector<profile::Segment> segments;
    segments.reserve(given.size());
    for (const auto& [site, graph, ordinal, start, is_new_run] : given) {
        segments.push_back({{site, graph, ordinal}, start, is_new_run});
    }
    tally.add({.root = {function, is_backward}}, segments);
}

std::size_t pause(Profiler& profiler, Site site) {
    ProfiledThread* thread = profiler.measuring();
    if (thread == nullptr && profiler.in_backward != nullptr && site == profile::compiling)
        thread = profiler.in_backward;
    if (thread == nullptr || !thread->timeline.is_measuring()) return 0;
    const std::size_t mark = thread->timeline.enter_pause(site, profiler.now());
    Profiler::stamp(*thread);
    return mark;
}

void resume(Profiler& profiler, std::size_t mark) {
    ProfiledThread* thread = profiler.thread().timeline.is_idle() ? profiler.in_backward : &profiler.thread();
    if (thread == nullptr || mark == 0) return;
    thread->timeline.leave(mark, profiler.now());
    Profiler::stamp(*thread);
}

}  // namespace

ProfiledThread& Profiler::thread() {
    if (threads.size() > most_idle_threads && !threads.contains(PyThread_get_thread_ident())) {
        std::erase_if(threads, [](const auto& each) { return each.second.timeline.segments().empty(); });
    }
    return threads[PyThread_get_thread_ident()];
}

ProfiledThread* Profiler::measuring() {
    const auto found = is_on ? threads.find(PyThread_get_thread_ident()) : threads.end();
    return found != threads.end() && found->second.timeline.is_measuring() ? &found->second : nullptr;
}

Nanoseconds Profiler::now() const {
    if (clock.is_valid()) return nb::cast<Nanoseconds>(clock());
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Profiler::stamp(ProfiledThread& thread) {
    for (; thread.stamps.is_valid() && thread.stamped < thread.timeline.segments().size(); ++thread.stamped) {
        PyObject* record = PyList_GetItem(thread.stamps.ptr(), static_cast<Py_ssize_t>(thread.stamped));
        if (record == nullptr || !nb::steal(PyObject_CallNoArgs(record)).is_valid()) {
            PyErr_Clear();
            thread.stamps.reset();
        }
    }
}

bool Profiler::begin(ProfiledThread& thread) const {
    thread.stamps.reset();
    thread.stamped = 0;
    if (!choose_stamps.is_valid()) return true;
    const nb::object chosen = nb::steal(PyObject_CallNoArgs(choose_stamps.ptr()));
    if (chosen.is_valid() && !chosen.is_none()) thread.stamps = chosen;
    return chosen.is_valid();
}

bool Profiler::settle(ProfiledThread& thread) {
    stamp(thread);
    profile::Timeline& timeline = thread.timeline;
    if (!timeline.is_idle() && timeline.segments().size() < profile::Timeline::most_segments) return true;
    const profile::Stretch stretch = timeline.stretch;
    nb::object sample;
    if (take_stamps.is_valid() && timeline.is_idle() && !stretch.is_warm_up) {
        const nb::object stamps = thread.stamps.is_valid() ? thread.stamps : nb::none();
        const nb::object segments =
            thread.stamps.is_valid() ? nb::cast(rows(timeline.segments())) : nb::none();
        sample = nb::make_tuple(stretch.root.function, stretch.root.is_backward, timeline.segments().size(),
                                segments, stamps);
    }
    thread.stamps.reset();
    const Nanoseconds ended = timeline.is_idle() ? timeline.segments().back().start : now();
    timeline.hand_over(tally, ended);
    if (sample.is_valid() && !nb::steal(PyObject_CallObject(take_stamps.ptr(), sample.ptr())).is_valid())
        return false;
    if (!save.is_valid() || (ended < next_save && !stretch.is_warm_up)) return true;
    const std::size_t mark = timeline.is_idle() ? 0 : timeline.enter_pause(profile::unmeasured, ended);
    const bool is_saved = nb::steal(PyObject_CallNoArgs(save.ptr())).is_valid();
    const Nanoseconds after = is_saved ? now() : ended;
    if (mark != 0) timeline.leave(mark, after);
    next_save = stretch.is_warm_up ? 0 : after + (saving_interval * (after - ended));
    return is_saved;
}

void bind_profiler(nb::module_& module) {
    module.attr("UNMEASURED") = profile::unmeasured;
    module.attr("COMPILING") = profile::compiling;
    module.attr("EAGER_BACKWARD") = profile::eager_backward;
    module.attr("FIRST_FREE_SITE") = profile::first_free_site;
    nb::class_<profile::Tally>(module, "Tally")
        .def(nb::init<>())
        .def("add_call", add_call)
        .def("books", books);

    const auto given = [](const nb::object& callback) {
        return callback.is_none() ? nb::object() : callback;
    };
    nb::class_<Profiler>(module, "Profiler")
        .def(nb::init<>())
        .def_rw("suspensions", &Profiler::suspensions)
        .def(
            "start",
            [given](Profiler& self, const nb::object& save, const nb::object& clock) {
                self.is_on = true;
                self.save = save;
                self.clock = given(clock);
            },
            nb::arg("save"), nb::arg("clock").none())
        .def("use_device",
             [](Profiler& self, const nb::object& choose, const nb::object& take) {
                 self.choose_stamps = choose;
                 self.take_stamps = take;
             })
        .def("stop",
             [](Profiler& self) {
                 for (auto& [id, thread] : self.threads) {
                     if (!thread.timeline.is_idle()) thread.timeline.hand_over(self.tally, self.now());
                     thread = {};
                 }
                 self.is_on = false;
                 self.in_backward = nullptr;
                 self.clock = self.save = self.choose_stamps = self.take_stamps = nb::object();
             })
        .def("add_entry",
             [](Profiler& self, Site frame, Site guards, Site fallback, Site at_break, Site family,
                bool is_resume, bool has_graph) {
                 self.entries.push_back({frame, guards, fallback, at_break, family, is_resume, has_graph});
                 return self.entries.size() - 1;
             })
        .def("add_graph",
             [](Profiler& self, Site site, int warm_runs, std::size_t forward) {
                 self.graphs.push_back({.site = site, .warm_runs = warm_runs, .forward = forward});
                 return self.graphs.size() - 1;
             })
        .def("tie", [](Profiler& self, std::size_t graph,
                       std::size_t entry) { self.graphs.at(graph).entry = &self.entries.at(entry); })
        .def("pause", pause)
        .def("resume", resume)
        .def("books", [](const Profiler& self) { return books(self.tally); });
    bind_probes(module);
}

}  // namespace dynascope
