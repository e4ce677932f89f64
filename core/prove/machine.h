// Runs one program on symbolic values, as far as its next effect.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "prove/assumptions.h"
#include "prove/program.h"
#include "prove/state.h"

namespace dynascope::proving {

// Something that other code could observe, or a choice between two paths.
struct Step {
    Term effect{};
    Change change;
    const Instruction* instruction = nullptr;
    bool passed_join = false;
    bool continues = true;  // and the machine's frame is how
    bool may_raise = true;
    std::optional<Frame> otherwise;  // if a test fails, or an iterator is exhausted
    std::optional<Frame> caught;     // if the effect raises, and the program has a handler
};

// What the two programs agree to call the outcomes of their next effect.
struct Outcomes {
    Term result{};
    Term exception{};
};

// The frame in which a program starts. `arguments` has a value for each parameter.
Frame first_frame(const Program& program, Operands arguments, Terms& terms, Heap& heap, Assumptions& assumed);
Frame leaving_with(Term exception);

// All its functions throw Unproven.
class Machine {
  public:
    Machine(const Program& program, Frame& frame, State& state, Terms& terms, Assumptions& assumed)
        : program_(program),
          version_(program.code.version),
          frame_(frame),
          heap_(state.heap),
          memory_(state.memory),
          terms_(terms),
          assumed_(assumed) {}

    Step run(Outcomes outcomes);
    // The value that the program returns, where it is one of the facts' spellings.
    Term evaluate_spelling();
    [[nodiscard]] const Instruction* instruction() const { return step_.instruction; }

  private:
    using Items = std::vector<Term>;

    // machine.cpp: the stack, variables and effects
    void execute(const Instruction& instruction);
    bool shuffle(const Instruction& instruction);
    bool use_variable(const Instruction& instruction);
    Term& slot(std::size_t depth);
    Term& variable(std::uint32_t index);
    Term value(Term held);
    Term peek(std::size_t depth = 1) { return value(slot(depth)); }
    Term pop_slot();
    Term pop() { return value(pop_slot()); }
    Items pop(std::size_t count);
    void push(Term term) { frame_.stack.push_back(term); }
    Term bound(Term held);
    Term load_constant(std::uint32_t index);
    Term effect(std::string_view what, Items operands, Change change = {}, std::int64_t number = 0);
    void run_again() { frame_.next = here_; }
    [[nodiscard]] bool has_stepped() const { return step_.effect != Terms::kNull; }
    [[nodiscard]] bool is_dynamos() const { return program_.is_dynamos[here_]; }
    // For iterating and unpacking, which Dynamo does only to containers that it has just built.
    [[nodiscard]] Change quiet_if_dynamos() const {
        return {is_dynamos() ? Change::Nothing : Change::Everything};
    }

    // control.cpp: jumps and exceptions
    bool jump(const Instruction& instruction);
    bool handle(const Instruction& instruction);
    Term truth(Term tested);
    std::optional<Term> test_top();
    Term negation(Term condition);
    Term identity(Term left, Term right);
    void branch(Term condition, Frame if_true, Frame if_false);
    void jump_if(Term condition, bool sense, bool keeps_value = false);
    void iterate(const Instruction& instruction);
    void finish(std::string_view what, Term outcome);
    [[nodiscard]] std::optional<Frame> unwound(Term exception) const;
    void rethrow(Term exception);
    void leave_with();

    // operations.cpp: operators, and whatever else is only ever an effect
    bool operate(const Instruction& instruction);
    bool apply_generic(const Instruction& instruction);
    void binary(std::uint32_t operation);
    void compare(std::uint32_t arg);

    // containers.cpp
    bool build(const Instruction& instruction);
    Term make(Shape shape, Items items) { return heap_.allocate(terms_, shape, std::move(items)); }
    Object* open(Term term, Shape shape) { return heap_.find(terms_, term, shape); }
    std::optional<Items> contents(Term sequence);
    std::optional<Items> exact_contents(Term sequence);
    Items spread(Term iterable);
    void add_to(Shape shape, std::uint32_t depth, Items items);
    void merge(std::uint32_t depth, bool refuses_repeats);
    [[nodiscard]] bool has_distinct_names(const Items& first, const Items& second) const;
    void unpack(std::size_t before, std::optional<std::size_t> after);
    std::optional<Term> item_of(Term sequence, Term key);
    bool edit_list(Term list, Term key, std::optional<Term> stored);

    // places.cpp: globals, cells, attributes and items
    bool access(const Instruction& instruction);
    Term slice_of_top(std::size_t count);
    Term load(Place place);
    std::optional<Term> part_of_own(Place place);
    void store(Place place, std::optional<Term> stored);
    void push_callable(Term callable, bool with_null);
    void load_super_attribute(const Instruction& instruction);

    // calls.cpp
    bool invoke(const Instruction& instruction);
    void call_from_stack(std::size_t count, Term names, bool has_self_slot);
    void call_unpacked(const Instruction& instruction);
    Term call(Term callee, Items arguments, Items keywords = {});
    std::optional<Term> call_builtin(Term callee, const Items& arguments, const Items& keywords);
    std::optional<Term> call_helper(Term callee, const Items& arguments);
    std::optional<Term> call_spelling(Term callee, const Items& arguments, const Items& keywords);
    Term frozen(Term literal, int depth);
    Term function(Term body);
    void set_part(Term function, std::uint32_t flag, Term part);

    const Program& program_;
    const Version version_;
    Frame& frame_;
    Heap& heap_;
    const Memory& memory_;
    Terms& terms_;
    Assumptions& assumed_;
    Outcomes outcomes_;
    Step step_;
    std::int32_t here_ = 0;
    bool is_spelling_ = false;
};

}  // namespace dynascope::proving
