// Lifts functions, lambdas, classes and type parameters.
#include <bit>

#include "bytecode/versions.h"
#include "lift/lifter.h"

namespace dynascope {
namespace {

constexpr std::size_t kFunctionParts = 5;

Expr*& part(const Expr* closure, int bit) {
    return closure->items[static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(bit))) + 1];
}

const Code& code_of(const Expr* closure) { return *closure->items[0]->constant->code; }

// Tells the compiler's `__annotate__` from one that a person wrote, who cannot name this constant.
bool starts_with_format_check(const Code& code) {
    return code.positional_only_count == 1 && std::ranges::any_of(decode(code), [](const Instruction& each) {
               return each.opcode == Opcode::LOAD_COMMON_CONSTANT && each.arg == 1;
           });
}

// Whether `stored` is `name`, or `name` mangled for some class.
bool binds(std::string_view stored, std::string_view name, const Unit& unit) {
    if (stored == name) return true;
    if (!name.starts_with("__") || name.ends_with("__") || !stored.starts_with('_') ||
        !stored.ends_with(name))
        return false;
    const Unit* outer = &unit;
    while (outer != nullptr && outer->kind != UnitKind::Class) outer = outer->parent;
    if (outer == nullptr) return false;
    const std::string_view owner = outer->code.name;
    return stored.substr(1, stored.size() - name.size() - 1) ==
           owner.substr(std::min(owner.find_first_not_of('_'), owner.size()));
}

}  // namespace

Exprs parameters_of(Job& job, const Code& code) {
    const Exprs parameters = job.arena.array<Expr*>(code.argument_count());
    std::uint32_t next = 0;
    const auto add = [&](std::uint32_t count, ParameterKind kind) {
        for (std::uint32_t i = 0; i < count; ++i) {
            Expr* parameter = job.build.expr(ExprKind::Parameter, kind, {nullptr, nullptr});
            parameter->text = job.respell(code.variables[next].name);
            parameter->has_identifier = true;
            parameters[next++] = parameter;
        }
    };
    add(std::min(code.positional_only_count, code.positional_count), ParameterKind::PositionalOnly);
    add(code.positional_count - next, ParameterKind::Positional);
    add(code.keyword_only_count, ParameterKind::KeywordOnly);
    add(code.has(code_flag::kVarArgs) ? 1 : 0, ParameterKind::VarArgs);
    add(code.has(code_flag::kVarKeywords) ? 1 : 0, ParameterKind::VarKeywords);
    if (has_repeated_text(parameters)) throw BytecodeError("two parameters have one name", 0);
    return parameters;
}

void order_for_source(Exprs parameters) {
    const auto is = [](ParameterKind kind) {
        return [kind](const Expr* each) { return static_cast<ParameterKind>(each->op) == kind; };
    };
    const auto keywords = std::ranges::find_if(parameters, is(ParameterKind::KeywordOnly));
    const auto rest = std::find_if(keywords, parameters.end(), is(ParameterKind::VarArgs));
    if (rest != parameters.end()) std::rotate(keywords, rest, rest + 1);
}

void Lifter::make_function(const Node& node) {
    if (node.op == Op::SetFunctionPart) {
        const auto bit = static_cast<unsigned>(node.arg);
        if (peek()->kind != ExprKind::Closure || !std::has_single_bit(bit) ||
            bit > function_part::kAnnotate) {
            fail("a function's part is set after it was made");
        }
        Expr* closure = take();
        part(closure, node.arg) = take();
        yield(closure);
        return;
    }
    if (node.flag == 1) take();  // the qualified name
    if (peek()->kind != ExprKind::CodeObject) fail("a function is made from code that is not constant");
    Expr* closure = build_.adopt(ExprKind::Closure, build_.arena().array<Expr*>(kFunctionParts + 1));
    closure->items[0] = take();
    for (int bit = function_part::kClosure; bit != 0; bit /= 2) {
        if ((node.arg & bit) != 0) part(closure, bit) = take();
    }
    yield(closure);
}

// Whether the function's free variables are this scope's variables of the same names.
bool Lifter::captures_by_name(const Expr* closure) const {
    const Expr* cells = part(closure, function_part::kClosure);
    if (cells != nullptr && cells->kind != ExprKind::Tuple) return false;
    std::size_t index = 0;
    const std::size_t count = cells == nullptr ? 0 : cells->items.size();
    for (const Variable& variable : code_of(closure).variables) {
        if (!variable.free) continue;
        if (index == count || cells->items[index]->kind != ExprKind::Cell) return false;
        const std::string_view name = cells->items[index++]->text;
        if (name != variable.name && name != unit_.job.respell(variable.name)) return false;
    }
    return index == count;
}

bool Lifter::add_defaults(const Expr* closure, Exprs parameters) {
    const Code& code = code_of(closure);
    if (Expr* defaults = part(closure, function_part::kDefaults)) {
        if (is_constant(defaults, ConstantKind::Tuple))
            defaults = spread(defaults->constant, ExprKind::Tuple);
        if (!is_display(defaults) || defaults->items.size() > code.positional_count) return false;
        defaults = finish(defaults);
        if (defaults->kind != ExprKind::Tuple) return false;
        for (std::size_t index = code.positional_count - defaults->items.size();
             Expr* value : defaults->items) {
            parameters[index++]->items[1] = value;
        }
    }
    if (const Expr* defaults = part(closure, function_part::kKeywordDefaults)) {
        if (defaults->kind != ExprKind::Dict) return false;
        Exprs left = parameters.subspan(code.positional_count, code.keyword_only_count);
        for (const Expr* pair : defaults->items) {
            if (pair->kind != ExprKind::Pair || !is_constant(pair->items[0], ConstantKind::Str)) return false;
            const auto found = std::ranges::find(left, pair->items[0]->constant->text, &Expr::text);
            if (found == left.end()) return false;
            (*found)->items[1] = pair->items[1];
            left = {found + 1, left.end()};
        }
    }
    return true;
}

// Null if the function cannot be written as a `def`.
Stmt* Lifter::function(const Expr* closure) {
    const Code& code = code_of(closure);
    const Exprs parameters = parameters_of(unit_.job, code);
    if (!code.has(code_flag::kOptimized) || !captures_by_name(closure) || !add_defaults(closure, parameters))
        return nullptr;
    order_for_source(parameters);
    Stmt* made = build_.stmt(StmtKind::Function);
    made->items = build_.arena().array<Expr*>(parameters.size() + 1);
    std::ranges::copy(parameters, made->items.begin() + 1);
    made->text = code.name;
    made->op = code.has(code_flag::kCoroutine | code_flag::kAsyncGenerator) ? 1 : 0;
    annotate(closure, made);
    made->body =
        decompile_body(unit_.job, code, UnitKind::Function, &unit_, graph_[closure->items[0]->node].arg);
    return made;
}

Stmt* Lifter::class_definition(const Expr* closure, Exprs arguments) {
    const Code& code = code_of(closure);
    if (!is_constant(arguments[0], ConstantKind::Str) || arguments[0]->constant->text != code.name ||
        code.has(code_flag::kOptimized) || !captures_by_name(closure)) {
        fail("a class is built in a way that source cannot spell");
    }
    Stmt* made = build_.stmt(StmtKind::Class);
    made->text = code.name;
    for (Expr* argument : arguments.subspan(1)) {
        if (!is_named(argument, ".generic_base")) build_.append(made->items, argument);
    }
    made->type_parameters = type_parameters_;
    made->body =
        decompile_body(unit_.job, code, UnitKind::Class, &unit_, graph_[closure->items[0]->node].arg);
    return made;
}

Expr* Lifter::definition(Stmt* statement) {
    Expr* made = build_.labelled(ExprKind::Definition, statement->text);
    made->node = static_cast<std::int32_t>(unit_.job.definitions.size());
    unit_.job.definitions.push_back(statement);
    return made;
}

// A call for each decorator, and a store under the definition's own name.
NodeId Lifter::define(NodeId id) {
    const Expr* top = peek();
    if (top->kind != ExprKind::Closure && top->kind != ExprKind::Definition) return kNoNode;
    const std::string_view name = top->kind == ExprKind::Closure ? code_of(top).name : top->text;
    std::size_t decorators = 0;
    NodeId store = id;
    for (; graph_[store].is(Op::Call, 1) && graph_[store].flag == 0 && decorators < depth();
         store = graph_[store].next.to) {
        if (graph_[graph_[store].next.to].predecessors != 1) return kNoNode;
        ++decorators;
    }
    if (graph_[store].op != Op::Store || decorators >= depth()) return kNoNode;
    const std::string_view stored = graph_.name(graph_[store]);
    if (name == "__annotate__" && top->kind == ExprKind::Closure &&
        python::defers_annotations(unit_.code.version) &&
        stored == (unit_.kind == UnitKind::Class ? "__annotate_func__" : name) &&
        unit_.kind != UnitKind::Function && starts_with_format_check(code_of(top)) && decorators == 0) {
        unit_.annotations = read_annotations(take());
        return store;
    }
    // A method that is printed without its class stores a private definition under the mangled name.
    const bool is_renamed = !binds(stored, name, unit_);
    const bool is_private =
        name.starts_with("__") && stored.ends_with(name) && unit_.kind == UnitKind::Function;
    if ((is_renamed && (!is_private || unit_.job.uses_name(name))) || !is_identifier(name)) return kNoNode;
    Expr* value = take();
    Stmt* made = value->kind == ExprKind::Closure
                     ? function(value)
                     : unit_.job.definitions[static_cast<std::size_t>(value->node)];
    if (made == nullptr) {
        push(value);
        return kNoNode;
    }
    made->decorators = pop(decorators);
    if (made->kind == StmtKind::TypeAlias && decorators > 0) fail("a type alias is decorated");
    Expr* place = unit_.variable(graph_[store], use::kWritten);
    pin();
    made->offset = graph_.offset(store);
    build_.append(*block_, made);
    if (is_renamed) write(StmtKind::Assign, {build_.name(name, Scope::Local), place}, kNoNode);
    return store;
}

InlinedCode::InlinedCode(Unit& outer, const Graph& outer_graph, const Expr* closure, NodeId at)
    : nesting(outer.job, outer_graph.offset(at)),
      unit(outer.job, code_of(closure), UnitKind::Expression, &outer,
           outer_graph[closure->items[0]->node].arg),
      graph(expression_graph(unit)),
      lifter(unit, graph) {}

Expr* Lifter::inline_call(const Expr* closure, Exprs arguments) {
    // An argument is finished here, where its node numbers mean something.
    for (Expr*& argument : arguments) {
        if (argument->kind != ExprKind::Iterator && !is_constant(argument, ConstantKind::FrozenSet))
            argument = finish(argument);
    }
    InlinedCode inner(unit_, graph_, closure, here_);
    Expr* value = inner.lifter.result(arguments);
    if (inner.unit.code.name == "<lambda>" && inner.unit.depends_on_dead_code())
        fail("a lambda depends on its dead code");
    return value;
}

Expr* Lifter::result(Exprs arguments) {
    arguments_ = arguments;
    NodeId id = after_format_check();
    for (NodeId steps = 0; !graph_[id].exits(); id = graph_[step(id)].next.to) {
        if (graph_[id].forks() || ++steps > graph_.size())
            fail("a lambda or comprehension is more than an expression");
    }
    if (graph_[id].op != Op::Return || !graph_.regions.empty())
        fail("a lambda or comprehension is more than an expression");
    if (depth() == 2 && stack_[0]->kind == ExprKind::Generator) take();  // the None that a generator returns
    if (depth() != 1) fail("a lambda or comprehension is more than an expression");
    return peek()->kind == ExprKind::Definition || peek()->kind == ExprKind::OnlyItem ? take() : pop();
}

// A function that no `def` statement takes: a lambda, or else something that source would not give.
Expr* Lifter::function_value(const Expr* closure) {
    const Code& code = code_of(closure);
    const NodeId here = here_;
    if (code.name == "<lambda>" && captures_by_name(closure) &&
        part(closure, function_part::kAnnotations) == nullptr) {
        const Exprs parameters = parameters_of(unit_.job, code);
        Expr* body = nullptr;
        try {
            body = inline_call(closure, {});
        } catch (const Unstructured&) {
            here_ = here;  // It becomes a `def` below.
        }
        if (body != nullptr && body->kind < ExprKind::FirstInternal && add_defaults(closure, parameters)) {
            order_for_source(parameters);
            Expr* lambda = build_.expr(ExprKind::Lambda, {body});
            for (const Expr* parameter : parameters) {
                Expr* measured =
                    build_.adopt(ExprKind::Parameter, parameter->items);  // with its default's height
                measured->op = parameter->op;
                measured->text = parameter->text;
                build_.append(lambda, measured);
            }
            return lambda;
        }
    }
    if (unit_.job.root.has(code_flag::kOptimized)) return rebuilt_function(closure);
    Stmt* made = function(closure);
    if (made == nullptr) fail("a function is made in a way that source cannot spell");
    std::int32_t counter = static_cast<std::int32_t>(unit_.job.spent);
    made->text = unit_.job.fresh_name("function", counter);
    pin();
    build_.append(*block_, made);
    return build_.name(made->text, unit_.kind == UnitKind::Function ? Scope::Local : Scope::Namespace);
}

// The function type applied to the very code object. Dynamo makes resume functions that have a closure this
// way.
Expr* Lifter::rebuilt_function(const Expr* closure) {
    Expr* const none = build_.constant(ConstantKind::None);
    if (part(closure, function_part::kAnnotate) != nullptr)
        fail("a function is made in a way that source cannot spell");
    for (Expr* value : closure->items.subspan(1, 4)) push(value != nullptr ? value : none);
    const bool has_extras = part(closure, function_part::kKeywordDefaults) != nullptr ||
                            part(closure, function_part::kAnnotations) != nullptr;
    if (has_extras) pin();
    const Exprs parts = pop(4);
    Expr* types = build_.call({build_.builtin("__import__"), build_.string("types")});
    Expr* made = build_.call({build_.attribute(types, "FunctionType"), finish(closure->items[0]),
                              build_.call({build_.builtin("globals")})});
    if (parts[0] != none) build_.append(made, keyword("argdefs", parts[0]));
    if (parts[3] != none) build_.append(made, keyword("closure", parts[3]));
    if (!has_extras) return made;
    Expr* function = spill(made);
    if (parts[1] != none)
        write(StmtKind::Assign, {parts[1], build_.attribute(function, "__kwdefaults__")}, kNoNode);
    if (parts[2] != none) {  // names and values alternate
        const auto every_other = [&](std::int64_t start) {
            return build_.expr(ExprKind::Subscript,
                               {parts[2], build_.expr(ExprKind::Slice,
                                                      {build_.integer(start), nullptr, build_.integer(2)})});
        };
        Expr* pairs = build_.call({build_.builtin("zip"), every_other(0), every_other(1)});
        write(StmtKind::Assign,
              {build_.call({build_.builtin("dict"), pairs}), build_.attribute(function, "__annotations__")},
              kNoNode);
    }
    return function;
}

// The two kinds of defaults are swapped before they become the arguments of a generic function's scope.
bool Lifter::precedes_generic(NodeId id) const {
    if (!python::has_type_parameters(unit_.code.version)) return false;
    NodeId at = graph_.follower(id);
    while (at != kNoNode && (graph_[at].op == Op::LoadCell || graph_[at].op == Op::BuildTuple))
        at = graph_.follower(at);
    return at != kNoNode && graph_[at].op == Op::Constant && graph_[at].constant->code != nullptr &&
           graph_[at].constant->code->name.starts_with("<generic parameters of ") &&
           graph_[at].constant->code->positional_count == 2;
}

void Lifter::type_construct(const Node& node) {
    const auto expect = [&](Expr* value, ExprKind kind) {
        if (value->kind != kind) fail("a type is made in a way that source cannot spell");
        return value;
    };
    const auto lazy_value = [&](Expr* closure) {
        Expr* value = inline_call(expect(closure, ExprKind::Closure), {});
        return value->kind == ExprKind::OnlyItem ? build_.expr(ExprKind::Starred, {value->items[0]}) : value;
    };
    const auto name_in = [&](Expr* value) { return expect(value, ExprKind::Constant)->constant->text; };
    switch (node.op) {
        case Op::TypeParameter: {
            Expr* bound = node.arg == 1 ? lazy_value(take()) : nullptr;
            Expr* parameter = build_.expr(ExprKind::TypeParameter, node.flag, {bound, nullptr});
            parameter->text = name_in(take());
            push(parameter);
            break;
        }
        case Op::TypeParameterDefault: {
            Expr* value = lazy_value(take());
            expect(peek(), ExprKind::TypeParameter)->items[1] = value;
            break;
        }
        case Op::SetTypeParameters: {
            const Exprs parameters = expect(take(), ExprKind::Tuple)->items;
            Stmt* made = function(expect(take(), ExprKind::Closure));
            if (made == nullptr) fail("a function is made in a way that source cannot spell");
            made->type_parameters = parameters;
            push(definition(made));
            break;
        }
        case Op::TypeAlias: {
            const Exprs parts = expect(take(), ExprKind::Tuple)->items;
            if (parts.size() != 3) fail("a type is made in a way that source cannot spell");
            Stmt* made = build_.stmt(StmtKind::TypeAlias, {lazy_value(parts[2])});
            made->text = name_in(parts[0]);
            if (parts[1]->kind == ExprKind::Tuple) made->type_parameters = parts[1]->items;
            push(definition(made));
            break;
        }
        default:  // The generic base, which the class statement implies.
            if (!is_named(peek(), ".type_params")) fail("a type is made in a way that source cannot spell");
    }
}

}  // namespace dynascope
