/* Evaluating a template's tree. */
#include "data/jinja/syntax.h"

typedef lehr_jinja_node node;
typedef lehr_jinja_value value;

enum { LEAST_WORK = 1 << 20 /* that any rendering may do */ };

/* The variables of the template, or of one pass of a loop. */
typedef struct scope {
    value variables;
    const struct scope *outer;
} scope;

typedef struct {
    lehr_jinja_run run;
    json_t *variables;
    const scope *scope;
    const node *jump; /* the break or continue that is under way, or NULL */
    lehr_text text;
    lehr_jinja_output *output;
} renderer;

static value evaluate(renderer *r, const node *n);

static value child(renderer *r, const node *n, int i) { return evaluate(r, n->in.at[i]); }

/* A function is only ever called or tested for, so it needs no value of its own. */
static value look_up(renderer *r, const char *name) {
    for (const scope *s = r->scope; s; s = s->outer) {
        const value *found = lehr_jinja_find(&r->run, s->variables, lehr_span_of(name));
        if (found)
            return *found;
    }
    return lehr_jinja_has_function(name) ? lehr_jinja_container(&r->run, LEHR_JINJA_NAMESPACE) : (value){0};
}

/* With their keywords as the keys. */
static value list_of_children(renderer *r, const node *n) {
    const value list = lehr_jinja_container(&r->run, LEHR_JINJA_LIST);
    LEHR_EACH (item, n->in) {
        const lehr_jinja_entry entry = {lehr_span_of((*item)->keyword ? (*item)->keyword : ""), evaluate(r, *item)};
        LEHR_PUSH(r->run.arena, *list.entries, entry);
    }
    r->run.line = n->line;
    return list;
}

static value new_mapping(renderer *r, const node *n) {
    const value mapping = lehr_jinja_container(&r->run, LEHR_JINJA_MAPPING);
    for (int i = 0; i < n->in.count; i += 2) {
        const lehr_span key = lehr_jinja_as_string(&r->run, child(r, n, i));
        lehr_jinja_put(&r->run, mapping, key, child(r, n, i + 1));
    }
    return mapping;
}

static void assign(renderer *r, const node *target, value v) {
    if (target->kind == LEHR_JINJA_VARIABLE) {
        lehr_jinja_put(&r->run, r->scope->variables, lehr_span_of(target->name), v);
    } else if (target->kind == LEHR_JINJA_ITEM) {
        const value holder = child(r, target, 0);
        if (holder.type != LEHR_JINJA_NAMESPACE)
            lehr_jinja_refuse_type(&r->run, holder, "a namespace");
        lehr_jinja_put(&r->run, holder, child(r, target, 1).string, v);
    } else {
        if (v.type != LEHR_JINJA_LIST || v.entries->count != target->in.count)
            lehr_jinja_refuse_type(&r->run, v, "a value for each variable");
        for (int i = 0; i < target->in.count; i++)
            assign(r, target->in.at[i], v.entries->at[i].value);
    }
}

/* Loops. */

static value loop_variable(lehr_jinja_run *run, const struct lehr_jinja_entries *items, int i) {
    const int count = items->count;
    const struct {
        const char *name;
        value value;
    } attributes[] = {
        {"first", lehr_jinja_boolean(i == 0)},
        {"last", lehr_jinja_boolean(i == count - 1)},
        {"index0", lehr_jinja_integer(i)},
        {"index", lehr_jinja_integer(i + 1)},
        {"revindex0", lehr_jinja_integer(count - 1 - i)},
        {"revindex", lehr_jinja_integer(count - i)},
        {"length", lehr_jinja_integer(count)},
        {"previtem", i > 0 ? items->at[i - 1].value : (value){0}},
        {"nextitem", i < count - 1 ? items->at[i + 1].value : (value){0}},
    };
    const value loop = lehr_jinja_container(run, LEHR_JINJA_MAPPING);
    lehr_jinja_spend(run, LEHR_LENGTH(attributes));
    for (int a = 0; a < LEHR_LENGTH(attributes); a++)
        LEHR_PUSH(run->arena, *loop.entries, {lehr_span_of(attributes[a].name), attributes[a].value});
    return loop;
}

enum { LOOP_TARGET, LOOP_ITEMS, LOOP_CONDITION, LOOP_BODY };

/* Evaluates one `part` of the loop in a scope of its own, which has the item, and `state` as the variable `loop`. */
static value evaluate_for_item(renderer *r, const node *loop, int part, value item, value state) {
    const scope inner = {lehr_jinja_container(&r->run, LEHR_JINJA_MAPPING), r->scope};
    r->scope = &inner;
    assign(r, loop->in.at[LOOP_TARGET], item);
    if (state.type != LEHR_JINJA_UNDEFINED)
        lehr_jinja_put(&r->run, inner.variables, lehr_span_of("loop"), state);
    const value result = child(r, loop, part);
    r->scope = inner.outer;
    return result;
}

static void run_loop(renderer *r, const node *n) {
    const value all = lehr_jinja_elements(&r->run, child(r, n, LOOP_ITEMS));
    const value kept = lehr_jinja_container(&r->run, LEHR_JINJA_LIST);
    LEHR_EACH (entry, *all.entries) {
        if (lehr_jinja_is_true(evaluate_for_item(r, n, LOOP_CONDITION, entry->value, (value){0})))
            lehr_jinja_append(&r->run, kept, entry->value);
    }
    bool breaks = false;
    for (int i = 0; i < kept.entries->count && !breaks; i++) {
        const value item = kept.entries->at[i].value;
        const size_t start = r->text.length;
        evaluate_for_item(r, n, LOOP_BODY, item, loop_variable(&r->run, kept.entries, i));
        if (item.type == LEHR_JINJA_MAPPING && item.entries->source && r->text.length > start)
            LEHR_PUSH(r->run.arena, r->output->passes, {item.entries->source, start, r->text.length});
        breaks = r->jump && r->jump->kind == LEHR_JINJA_BREAK;
        r->jump = NULL;
    }
}

/* A statement gives an undefined value. */
static value evaluate_node(renderer *r, const node *n) {
    switch (n->kind) {
    case LEHR_JINJA_LITERAL:
        return n->literal;
    case LEHR_JINJA_VARIABLE:
        return look_up(r, n->name);
    case LEHR_JINJA_NEW_LIST:
        return list_of_children(r, n);
    case LEHR_JINJA_NEW_MAPPING:
        return new_mapping(r, n);
    case LEHR_JINJA_ITEM: {
        const value container = child(r, n, 0);
        return lehr_jinja_item(&r->run, container, child(r, n, 1));
    }
    case LEHR_JINJA_CALL:
        return lehr_jinja_call(&r->run, n->name, list_of_children(r, n));
    case LEHR_JINJA_NOT:
        return lehr_jinja_boolean(!lehr_jinja_is_true(child(r, n, 0)));
    case LEHR_JINJA_AND:
    case LEHR_JINJA_OR: {
        const value first = child(r, n, 0);
        return lehr_jinja_is_true(first) == (n->kind == LEHR_JINJA_AND) ? child(r, n, 1) : first;
    }
    case LEHR_JINJA_IF:
        return child(r, n, lehr_jinja_is_true(child(r, n, 0)) ? 1 : 2);
    case LEHR_JINJA_BLOCK:
        for (int i = 0; i < n->in.count && !r->jump; i++)
            child(r, n, i);
        break;
    case LEHR_JINJA_PRINT:
        lehr_jinja_write(&r->run, &r->text, lehr_jinja_text(&r->run, child(r, n, 0)));
        break;
    case LEHR_JINJA_SET:
        assign(r, n->in.at[0], child(r, n, 1));
        break;
    case LEHR_JINJA_FOR:
        run_loop(r, n);
        break;
    case LEHR_JINJA_BREAK:
    case LEHR_JINJA_CONTINUE:
        r->jump = n;
        break;
    }
    return (value){0};
}

static value evaluate(renderer *r, const node *n) {
    r->run.line = n->line;
    lehr_jinja_descend(&r->run);
    const value result = evaluate_node(r, n);
    r->run.depth--;
    return result;
}

static void render(void *argument) {
    renderer *r = argument;
    const scope outermost = {.variables = lehr_jinja_from_json(&r->run, r->variables)};
    r->scope = lehr_arena_copy(r->run.arena, &outermost, sizeof outermost);
    evaluate(r, r->run.jinja->root);
    if (r->jump)
        lehr_jinja_fail(&r->run, "this is outside of any loop; correct the template");
    r->output->text = lehr_span_of_text(&r->text);
}

bool lehr_render_jinja(const lehr_jinja *jinja, json_t *variables, lehr_arena *arena, lehr_jinja_output *output) {
    *output = (lehr_jinja_output){.text = lehr_span_of("")};
    renderer r = {{jinja, arena, .work_left = LEAST_WORK}, variables, .text = {.arena = arena}, .output = output};
    return arena->error->status == LEHR_OK && lehr_protect(arena->error, render, &r);
}
