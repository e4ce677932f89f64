// Lifts import statements.
#include "lift/lifter.h"

namespace dynascope {
namespace {

bool is_dotted_name(std::string_view name) {
    for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
        if (!is_identifier(name.substr(0, dot))) return false;
        name.remove_prefix(dot + 1);
    }
    return is_identifier(name);
}

}  // namespace

NodeId Lifter::import(NodeId id) {
    constexpr std::int64_t kMostDots = 1000;
    const std::string_view module = graph_.name(graph_[id]);
    const Expr* names = peek();
    const Expr* level = peek(2);
    if (is_constant(level, ConstantKind::Int) && level->constant->integer >= 0 &&
        level->constant->integer <= kMostDots &&
        (is_dotted_name(module) || (module.empty() && level->constant->integer > 0))) {
        const auto dots = static_cast<std::size_t>(level->constant->integer);
        NodeId last = kNoNode;
        if (is_constant(names, ConstantKind::Tuple) && !names->constant->items.empty()) {
            last =
                import_from(id, *names->constant, build_.arena().text(std::string(dots, '.').append(module)));
        } else if (is_constant(names, ConstantKind::None) && dots == 0) {
            last = import_module(id);
        }
        if (last != kNoNode) return last;
    }
    const Exprs operands = pop(2);
    if (operands[0]->kind != ExprKind::Constant && operands[1]->kind != ExprKind::Constant)
        fail("an import's operands are not constant");
    yield(build_.call({build_.builtin("__import__"), build_.string(module),
                       build_.call({build_.builtin("globals")}), build_.constant(ConstantKind::None),
                       operands[1], operands[0]}));
    return id;
}

NodeId Lifter::import_from(NodeId id, const Constant& names, std::string_view module) {
    std::vector<Expr*> aliases;
    NodeId last = graph_.follower(id, Op::ImportStar);
    if (last != kNoNode) {
        aliases.push_back(build_.labelled(ExprKind::Alias, "*"));
    } else {
        last = id;
        for (const Constant* name : names.items) {
            const NodeId read = graph_.follower(last, Op::ImportFrom);
            last = graph_.follower(read, Op::Store);
            // The tuple holds a private name as written, and the instruction holds it mangled.
            if (last == kNoNode || !is_identifier(name->text) ||
                !graph_.name(graph_[read]).ends_with(name->text))
                return kNoNode;
            aliases.push_back(build_.labelled(ExprKind::Alias, graph_.name(graph_[read]),
                                              {unit_.variable(graph_[last], use::kWritten)}));
        }
        // The module's Pop may start an exit block that several paths share.
        last = graph_[last].next.to;
        if (graph_[last].op != Op::Pop || graph_[last].predecessors != 1) return kNoNode;
    }
    take(2);
    pin();
    Stmt* statement = write(StmtKind::ImportFrom, {}, last);
    statement->items = build_.arena().copy(aliases);
    statement->text = module;
    statement->op = graph_[id].flag;
    return last;
}

NodeId Lifter::import_module(NodeId id) {
    const std::string_view module = graph_.name(graph_[id]);
    const std::size_t first_dot = module.find('.');
    NodeId last = graph_.follower(id, Op::Store);
    NodeId store = last;
    const bool binds_package = last != kNoNode && first_dot != std::string_view::npos;
    if (binds_package && graph_.name(graph_[store]) != module.substr(0, first_dot)) return kNoNode;
    if (last == kNoNode) {  // `import a.b.c as d` walks down to `c`.
        if (first_dot == std::string_view::npos) return kNoNode;
        last = id;
        for (std::size_t dot = first_dot; dot != std::string_view::npos;) {
            const std::size_t start = dot + 1;
            dot = module.find('.', start);
            last = graph_.follower(last, Op::ImportFrom);
            if (last == kNoNode || graph_.name(graph_[last]) != module.substr(start, dot - start))
                return kNoNode;
            if (dot != std::string_view::npos)
                last = graph_.follower(graph_.follower(last, Op::Swap, 2), Op::Pop);
        }
        store = graph_.follower(last, Op::Store);
        last = graph_.follower(store, Op::Pop);
        if (last == kNoNode) return kNoNode;
    }
    take(2);
    pin();
    Expr* alias = build_.labelled(ExprKind::Alias, module, {unit_.variable(graph_[store], use::kWritten)});
    alias->op = binds_package ? 1 : 0;
    Stmt* statement = block_->empty() ? nullptr : block_->back();
    if (statement == nullptr || statement->kind != StmtKind::Import || statement->op != graph_[id].flag ||
        unit_.line_at(statement->offset) != graph_[id].line) {
        statement = write(StmtKind::Import, {}, last);
        statement->op = graph_[id].flag;
    }
    statement->offset = graph_.offset(last);
    build_.append(statement->items, alias);
    return last;
}

}  // namespace dynascope
