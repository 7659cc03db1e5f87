#include "ir/graph.h"

typedef struct {
    const lehr_node *node;
    int next_operand;
} visit;

typedef struct {
    const lehr_graph *g;
    lehr_text text;
    int *number; /* by id; 0 until printed, then one more than the printed number */
    int printed;
    visit *stack; /* a graph may be far deeper than C's own stack */
} printer;

static void print_node(printer *p, const lehr_node *n) {
    lehr_append(&p->text, "%%%d = ", p->printed);
    p->number[n->id] = ++p->printed;
    if (n->op->describe)
        n->op->describe(&p->text, p->g, n);
    else
        lehr_append(&p->text, "%s", n->op->name);
    for (int i = 0; i < n->in_count; i++)
        lehr_append(&p->text, " %%%d", p->number[n->in[i]->id] - 1);
    lehr_append(&p->text, " : ");
    lehr_write_type(&p->text, p->g->sizes, &n->type);
    if (n->place.module && *n->place.module)
        lehr_append(&p->text, "  # %s%s", n->place.module, n->place.backward ? ", backward" : "");
    lehr_append(&p->text, "\n");
}

/* Prints what `root` needs and has not been printed, and returns its number. */
static int print_up_to(printer *p, const lehr_node *root) {
    int depth = 0;
    p->stack[depth++] = (visit){root, 0};
    while (depth > 0) {
        visit *top = &p->stack[depth - 1];
        if (p->number[top->node->id])
            depth--;
        else if (top->next_operand < top->node->in_count)
            p->stack[depth++] = (visit){top->node->in[top->next_operand++], 0};
        else
            print_node(p, top->node);
    }
    return p->number[root->id] - 1;
}

const char *lehr_graph_text(const lehr_graph *g, lehr_arena *arena) {
    printer p = {.g = g,
                 .text = {.arena = arena},
                 .number = LEHR_NEW(arena, int, g->nodes.count),
                 .stack = LEHR_NEW(arena, visit, g->nodes.count)};
    if (!p.number || !p.stack)
        return "";
    LEHR_EACH (output, g->outputs)
        lehr_append(&p.text, "output %%%d\n", print_up_to(&p, *output));
    if (g->gate)
        lehr_append(&p.text, "gate %%%d\n", print_up_to(&p, g->gate));
    LEHR_EACH (assignment, g->assignments) {
        const int input = print_up_to(&p, assignment->input);
        lehr_append(&p.text, "assign %%%d <- %%%d\n", input, print_up_to(&p, assignment->value));
    }
    return lehr_string(&p.text);
}
