/* Sizes as text. */
#include <inttypes.h>

#include "ir/size.h"

void lehr_sizes_write_with(lehr_text *text, const lehr_sizes *s, lehr_size x, lehr_atom_writer *write, void *user) {
    const lehr_polynomial *p = lehr_polynomial_of(s, x);
    if (!p) {
        lehr_append(text, "%" PRId64, x.code);
        return;
    }
    for (int t = 0; t < p->count; t++) {
        const lehr_term *term = &p->term[t];
        const bool negative = term->coefficient < 0;
        const int64_t magnitude = negative ? -term->coefficient : term->coefficient;
        lehr_append(text, "%s", t == 0 ? (negative ? "-" : "") : (negative ? " - " : " + "));
        if (magnitude != 1 || term->degree == 0)
            lehr_append(text, "%" PRId64 "%s", magnitude, term->degree ? "*" : "");
        for (int i = 0; i < term->degree; i++) {
            lehr_append(text, "%s", i ? "*" : "");
            write(text, term->factor[i], user);
        }
    }
}

static void write_operand(lehr_text *text, const lehr_sizes *s, lehr_size x) {
    const bool bare = lehr_is_fixed(x) || lehr_atom_of(s, x);
    lehr_append(text, "%s", bare ? "" : "(");
    lehr_sizes_write(text, s, x);
    lehr_append(text, "%s", bare ? "" : ")");
}

static void write_atom(lehr_text *text, const lehr_atom *atom, void *sizes) {
    if (atom->kind == LEHR_ATOM_SYMBOL) {
        lehr_append(text, "%s", atom->name);
    } else if (atom->kind == LEHR_ATOM_VARIABLE) {
        lehr_append(text, "i%d", atom->number);
    } else {
        const bool is_div = atom->kind == LEHR_ATOM_DIV;
        lehr_append(text, "%s(", is_div ? "" : atom->kind == LEHR_ATOM_MIN ? "min" : "max");
        write_operand(text, sizes, atom->a);
        lehr_append(text, "%s", is_div ? "/" : ", ");
        write_operand(text, sizes, atom->b);
        lehr_append(text, ")");
    }
}

void lehr_sizes_write(lehr_text *text, const lehr_sizes *s, lehr_size x) {
    lehr_sizes_write_with(text, s, x, write_atom, (void *)s);
}

const char *lehr_sizes_text(lehr_arena *arena, const lehr_sizes *s, lehr_size x) {
    lehr_text text = {.arena = arena};
    lehr_sizes_write(&text, s, x);
    return lehr_string(&text);
}
