// Each difference between Pythons that still matters after lowering, by name. Past `flow/lower*.cpp`, a pass
// asks here instead of comparing numbers.
#pragma once

#include "bytecode/code.h"

namespace dynascope::python {

// Calls.

// The NULL of a plain call is pushed before the callee. Later versions push it after, and 3.10 has none.
constexpr bool pushes_null_before_callee(Version version) { return version == 11 || version == 12; }
constexpr bool pushes_null_after_callee(Version version) { return version >= 13; }
constexpr bool pushes_null_for_calls(Version version) { return version >= 11; }
// The low bit of LOAD_ATTR's argument takes the place of LOAD_METHOD.
constexpr bool load_attr_loads_methods(Version version) { return version >= 12; }
constexpr bool method_calls_take_keywords(Version version) { return version >= 11; }
// `name.f()` loads a plain attribute if the module imports `name`.
constexpr bool imported_names_have_no_methods(Version version) { return version >= 11; }

// The optimiser.

// An `and` or `or` whose value leads to another test jumps past that test. 3.12 and 3.13 test it again.
constexpr bool threads_tested_values(Version version) { return version < 12 || version > 13; }
// They do so with JUMP_IF_FALSE_OR_POP and JUMP_IF_TRUE_OR_POP, and only within one line.
constexpr bool has_jump_or_pop(Version version) { return version <= 11; }
// A swap before stores to locals becomes those stores in another order.
constexpr bool absorbs_swaps_into_stores(Version version) { return version >= 11; }
// A store to a local that the next store overwrites becomes a pop.
constexpr bool pops_overwritten_stores(Version version) { return version >= 13; }
// Constants are folded after exit blocks are copied, so the first arm of a conditional may be folded alone.
constexpr bool folds_after_copying(Version version) { return version >= 14; }
constexpr bool turns_percent_into_fstring(Version version) { return version >= 11; }
constexpr bool inlines_comprehensions(Version version) { return version >= 12; }
// A branch that is turned round to lead backward loses its exception handler.
constexpr bool drops_handler_of_backward_branch(Version version) { return version == 14; }
// That holds for an `if` at the end of a loop too, unless it has an `else`, even an empty one.
constexpr bool else_keeps_handler_of_branch(Version version) { return version == 13 || version == 14; }
// The test of a `while` is repeated at the bottom of its body.
constexpr bool repeats_loop_tests(Version version) { return version <= 13; }
// `case _ if guard` neither copies nor drops the subject, so only its guard is left.
constexpr bool erases_wildcard_patterns(Version version) { return version >= 12; }

// Definitions.

// A function's qualified name is a constant on the stack, not a field of its code.
constexpr bool pushes_qualified_names(Version version) { return version == 10; }
// `__firstlineno__` and `__static_attributes__`.
constexpr bool records_class_details(Version version) { return version >= 13; }
// A flag says whether the first constant is a docstring. Before, a string there always was one.
constexpr bool flags_docstrings(Version version) { return version >= 14; }
constexpr bool strips_docstring_indents(Version version) { return version >= 13; }
// Annotations are evaluated on demand, by an `__annotate__` function.
constexpr bool defers_annotations(Version version) { return version >= 14; }

// Syntax.

// `x[*a]`, and the annotation `*Ts`.
constexpr bool has_starred_indexes(Version version) { return version >= 11; }
constexpr bool has_type_parameters(Version version) { return version >= 12; }
constexpr bool has_template_strings(Version version) { return version >= 14; }
// A real number in complex arithmetic is not made complex first, which changes the signs of zeros.
constexpr bool has_mixed_complex_arithmetic(Version version) { return version >= 14; }
// How deeply loops, `try` and `with` may nest.
constexpr int most_nested_blocks(Version version) { return version >= 13 ? 21 : 20; }

}  // namespace dynascope::python
