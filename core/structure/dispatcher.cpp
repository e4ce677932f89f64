// The general tier. Each block of the graph gets a number, and one loop runs the block that `state` names.
//
// Values that cross blocks live in one variable for each place on the stack. A protected block has its own
// `try`, which notes the exception and goes to the handler's block. A handler's blocks raise that exception
// again and run under `except`, so that it is the current one there.
#include <map>

#include "structure/structurer.h"

namespace dynascope {
namespace {

class Dispatcher {
  public:
    Dispatcher(Unit& unit, const Graph& graph)
        : unit_(unit),
          graph_(graph),
          lifter_(unit, graph),
          build_(unit.job.build),
          state_(unit.temporary("state")),
          numbers_(graph.nodes.size(), -1) {}

    Block run() {
        Block& body = *build_.arena().make<Block>();
        // The first block goes before the loop, where a class's prologue and `__future__` imports must be.
        if (graph_[graph_.entry].predecessors == 1 && graph_[graph_.entry].region == kNoRegion) {
            write_block(graph_.entry, &body);
            if (starts_.empty())
                return body.back()->kind == StmtKind::Break ? body.first(body.size() - 1) : body;
        } else {
            go_to(graph_.entry, {}, &body);
        }
        Stmt* loop = add(&body, StmtKind::While, {build_.constant(ConstantKind::True)});
        for (std::size_t written = 0; written < starts_.size();) {  // Writing a block finds more.
            const NodeId start = starts_[written++];
            Stmt* test = build_.stmt(StmtKind::If, {build_.compare(state_, CompareOp::Equal, number(start))});
            build_.append(loop->body, test);
            names_ = names_at_[start];
            write_block(start, protect(graph_[start].region, &test->body));
        }
        return body;
    }

  private:
    Expr* number(NodeId id) {
        std::int32_t& known = numbers_[static_cast<std::size_t>(id)];
        if (known < 0) {
            known = static_cast<std::int32_t>(starts_.size());
            starts_.push_back(id);
            names_at_[id] = names_;
        }
        return build_.integer(known);
    }

    Expr* variable(std::string_view stem, std::int32_t key) {
        Expr*& known = variables_[{stem, key}];
        if (known == nullptr) known = unit_.temporary(stem);
        return known;
    }

    Stmt* add(Block* block, StmtKind kind, std::initializer_list<Expr*> items = {}) {
        Stmt* statement = build_.stmt(kind, items);
        build_.append(*block, statement);
        return statement;
    }

    Stmt* catch_all(Stmt* attempt) { return add(&attempt->clauses, StmtKind::Except); }

    // Whether an exception that goes to this region's handler leaves the `except ... as` of that name.
    [[nodiscard]] bool is_left(NodeId name, RegionId catching) const {
        return !graph_.encloses(graph_[name].region, catching);
    }

    Block* clear_on_error(Expr* name, Block* block) {
        Stmt* attempt = add(block, StmtKind::Try);
        Block* handler = &catch_all(attempt)->body;
        add(handler, StmtKind::Assign, {build_.constant(ConstantKind::None), name});
        add(handler, StmtKind::Delete, {name});
        add(handler, StmtKind::Raise);
        return &attempt->body;
    }

    // Gives the block in which code of this region goes.
    Block* protect(RegionId innermost, Block* block) {
        RegionId handled = kNoRegion;
        RegionId catching = kNoRegion;
        for (RegionId id = innermost; id != kNoRegion; id = graph_.region(id).parent) {
            const Region& region = graph_.region(id);
            if (region.kind == RegionKind::ExceptStar)
                throw BytecodeError("an except* has a shape that source cannot spell",
                                    graph_.offset(region.handler));
            RegionId& nearest = region.kind == RegionKind::Handling ? handled : catching;
            if (nearest == kNoRegion) nearest = region.kind == RegionKind::Handling ? region.twin : id;
        }
        if (catching != kNoRegion) {
            const Region& region = graph_.region(catching);
            Stmt* attempt = add(block, StmtKind::Try);
            Stmt* clause = catch_all(attempt);
            Expr* caught = variable("caught", 0);
            clause->items = build_.arena().copy({build_.builtin("BaseException"), caught});
            add(&clause->body, StmtKind::Assign,
                {caught, region.kind == RegionKind::Raw ? variable("stack", region.depth)
                                                        : variable("error", catching)});
            const std::vector<NodeId> names = names_;
            std::erase_if(names_, [&](NodeId name) { return is_left(name, catching); });
            add(&clause->body, StmtKind::Assign, {number(region.handler), state_});
            names_ = names;
            block = &attempt->body;
        }
        for (const NodeId name : names_) {
            if (is_left(name, catching))
                block = clear_on_error(unit_.variable(graph_[name], use::kWritten), block);
        }
        if (handled != kNoRegion) {
            Stmt* attempt = add(block, StmtKind::Try);
            add(&attempt->body, StmtKind::Raise, {variable("error", handled)});
            block = &catch_all(attempt)->body;
        }
        return block;
    }

    void go_to(NodeId target, Exprs stack, Block* block) {
        Expr* values = build_.expr(ExprKind::Tuple);
        Expr* places = build_.expr(ExprKind::Tuple);
        lifter_.write_to(block);
        lifter_.restore(stack);
        lifter_.pin();
        for (std::int32_t slot = static_cast<std::int32_t>(stack.size()) - 1; slot >= 0; --slot) {
            Expr* value = lifter_.pop();
            if (value == variable("stack", slot)) continue;
            build_.append(values, value);
            build_.append(places, variable("stack", slot));
        }
        if (values->items.size() == 1) add(block, StmtKind::Assign, {values->items[0], places->items[0]});
        if (values->items.size() > 1) add(block, StmtKind::Assign, {values, places});
        add(block, StmtKind::Assign, {number(target), state_});
    }

    void write_block(NodeId start, Block* block) {
        const Exprs stack = build_.arena().array<Expr*>(static_cast<std::size_t>(graph_[start].depth));
        unit_.job.spend(stack.size());
        for (std::int32_t slot = 0; Expr*& value : stack) value = variable("stack", slot++);
        lifter_.write_to(block);
        lifter_.restore(stack);
        NodeId id = start;
        do {
            const Node& node = graph_[id];
            if (node.forks()) return write_fork(id, block);
            if (node.exits()) return write_exit(id, block);
            id = graph_[write_step(id)].next.to;
            if (node.op == Op::BindException) break;
        } while (graph_[id].op == Op::End
                     ? graph_[start].region == kNoRegion
                     : graph_[id].predecessors == 1 && graph_[id].region == graph_[start].region);
        lifter_.settle();
        go_to(id, lifter_.save(), block);
    }

    void write_exit(NodeId id, Block* block) {
        const Node& node = graph_[id];
        if (node.op == Op::Reraise) {
            lifter_.write(StmtKind::Raise, {variable("error", node.aux)}, id);
        } else if (node.op == Op::End) {
            lifter_.write(unit_.kind == UnitKind::Function ? StmtKind::Return : StmtKind::Break, {}, kNoNode);
        } else {
            lifter_.leave(id);
            if (node.op == Op::Return && unit_.kind != UnitKind::Function) add(block, StmtKind::Break);
        }
    }

    Expr* special_call(const Node& node, std::string_view method, std::initializer_list<Expr*> arguments) {
        Expr* manager = variable("manager", node.aux);
        Expr* call =
            build_.call({build_.attribute(build_.call({build_.builtin("type"), manager}), method), manager});
        for (Expr* argument : arguments) build_.append(call, argument);
        return node.flag == 1 ? build_.expr(ExprKind::Await, {call}) : call;
    }

    NodeId write_step(NodeId id) {
        const Node& node = graph_[id];
        Expr* none = build_.constant(ConstantKind::None);
        switch (node.op) {
            case Op::DropException: break;
            case Op::PopExcept:
                std::erase_if(names_, [&](NodeId name) { return graph_[name].aux == node.aux; });
                break;
            case Op::BindException:
                names_.push_back(id);
                lifter_.pin();
                lifter_.write(StmtKind::Assign,
                              {variable("error", node.aux), unit_.variable(node, use::kWritten)}, id);
                break;
            case Op::EnterWith:
                lifter_.write(StmtKind::Assign, {lifter_.pop(), variable("manager", node.aux)}, kNoNode);
                lifter_.push(special_call(node, node.flag == 1 ? "__aenter__" : "__enter__", {}));
                break;
            case Op::ExitWith:
                lifter_.write(
                    StmtKind::Expression,
                    {special_call(node, node.flag == 1 ? "__aexit__" : "__exit__", {none, none, none})}, id);
                break;
            case Op::WithExcept: {
                Expr* error = variable("error", node.arg);
                const bool is_async = graph_[node.next.to].op == Op::Await;
                lifter_.push(special_call(node, is_async ? "__aexit__" : "__exit__",
                                          {build_.call({build_.builtin("type"), error}), error,
                                           build_.attribute(error, "__traceback__")}));
                break;
            }
            default: return lifter_.step(id);
        }
        return id;
    }

    void write_fork(NodeId id, Block* block) {
        const Node& node = graph_[id];
        if (node.op == Op::Case) return write_case(id, block);
        Fork fork;
        if (node.op == Op::ExceptMatch) {
            fork.test =
                build_.call({build_.builtin("isinstance"), variable("error", node.aux), lifter_.pop()});
            lifter_.pin();
            fork.if_true = fork.if_false = lifter_.save();
        } else {
            fork = lift_fork(unit_, graph_, lifter_, id);
        }
        Stmt* statement = add(block, StmtKind::If, {fork.test});
        statement->offset = graph_.offset(id);
        go_to(node.next.to, fork.if_true, &statement->body);
        go_to(node.jump.to, fork.if_false, &statement->orelse);
    }

    void write_case(NodeId id, Block* block) {
        const Node& node = graph_[id];
        Expr* subject = variable("subject", 0);
        lifter_.write(StmtKind::Assign, {lifter_.pop(), subject}, kNoNode);
        if (node.flag == 1) lifter_.push(subject);
        lifter_.pin();
        go_to(node.jump.to, lifter_.save(), block);
        Stmt* clause = add(&add(block, StmtKind::Match, {subject})->clauses, StmtKind::Case,
                           {graph_.patterns[static_cast<std::size_t>(node.arg)]});
        add(&clause->body, StmtKind::Assign, {number(node.next.to), state_});
    }

    Unit& unit_;
    const Graph& graph_;
    Lifter lifter_;
    const Builder& build_;
    Expr* state_;
    std::vector<std::int32_t> numbers_;
    std::vector<NodeId> starts_;
    std::vector<NodeId> names_;  // the nodes that bound the exceptions now being handled
    std::map<NodeId, std::vector<NodeId>> names_at_;
    std::map<std::pair<std::string_view, std::int32_t>, Expr*> variables_;
};

}  // namespace

Block dispatch(Unit& unit, const Graph& graph) { return Dispatcher(unit, graph).run(); }

}  // namespace dynascope
