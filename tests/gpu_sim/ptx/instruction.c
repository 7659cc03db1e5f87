/* Reads an instruction's operands, and picks the form that they fit. */
#include <ctype.h>
#include <string.h>

#include "ptx/forms.h"
#include "ptx/parser.h"

/* An operand as it is written. A number or a variable's address takes its width from the form. */
typedef struct {
    uint32_t value;
    const sim_token *number;
    sim_symbol *variable;
    bool is_address, is_listed;
    int64_t offset;
} operand;

typedef struct {
    operand items[SIM_MAX_OPERANDS];
    int count;
} operand_list;

static void parse_operand(sim_parser *p, operand_list *list) {
    if (list->count == SIM_MAX_OPERANDS)
        sim_refuse(p, "the simulator knows no instruction with over %d operands", SIM_MAX_OPERANDS);
    operand *o = &list->items[list->count++];
    *o = (operand){.is_address = sim_accept(p, "[")};
    if (sim_next_is_number(p)) {
        o->number = p->at;
        sim_accept(p, "-");
        sim_take(p);
    } else if (!sim_accept(p, "_")) {
        const char *name = sim_take(p);
        o->value = sim_find_register(p, name);
        o->variable = o->value ? NULL : sim_find_variable(p, name);
    }
    if (o->is_address) {
        if (sim_accept(p, "+") || sim_next_is(p, "-"))
            o->offset = (int64_t)sim_take_number(p, 8);
        sim_expect(p, "]");
    }
}

static void parse_operands(sim_parser *p, operand_list *list) {
    while (!sim_accept(p, ";")) {
        if (list->count && !sim_accept(p, "|"))
            sim_expect(p, ",");
        const int first = list->count;
        const bool has_braces = sim_accept(p, "{");
        do
            parse_operand(p, list);
        while (has_braces && sim_accept(p, ","));
        if (has_braces)
            sim_expect(p, "}");
        for (int i = first; i < list->count; i++)
            list->items[i].is_listed = list->count - first > 1;
    }
}

static bool fits(const sim_parser *p, const operand *o, char letter) {
    if (o->is_address != (letter == 'a') || o->is_listed != (isupper(letter) != 0))
        return false;
    if (!o->value)
        return true;
    const sim_value *value = &p->values.items[o->value];
    const int kind = tolower(letter);
    return value->is_predicate == (kind == 'p') && (kind == 'x' || kind == 'a' || value->is_wide == (kind == 'd'));
}

/* Writes a letter for each operand of the form, and returns how many are results. */
static int spell_out(const sim_form *form, int vector, char *letters) {
    int count = 0, results = 0;
    for (const char *letter = form->operands; *letter; letter++) {
        if (*letter == '=')
            results = count;
        else if (*letter != 'v')
            letters[count++] = *letter;
        else
            for (int i = 0; i < vector; i++)
                letters[count++] = vector > 1 ? 'X' : 'x';
    }
    letters[count] = '\0';
    return results;
}

static bool all_fit(const sim_parser *p, const operand_list *list, const char *letters) {
    int used = 0;
    for (; *letters; letters++)
        if (*letters != 'c' && (used == list->count || !fits(p, &list->items[used++], *letters)))
            return false;
    return used == list->count;
}

static uint32_t value_of(sim_parser *p, const operand *o, int kind, const sim_instruction *in) {
    const bool is_wide = kind == 'd' || kind == 'a' || (kind == 'x' && in->is.source_type.bytes == 8);
    if (o->variable)
        return sim_address_of(p, o->variable, is_wide);
    if (!o->number)
        return o->value;
    const sim_token *next = p->at;
    p->at = o->number;
    const uint64_t bits = sim_take_number(p, is_wide ? 8 : 4);
    p->at = next;
    return sim_constant(p, kind == 'p' && bits ? UINT32_MAX : bits, is_wide);
}

static void bind_operands(sim_parser *p, sim_instruction *in, const operand_list *list, const char *letters) {
    const operand *o = list->items;
    int addresses = 0;
    for (; *letters; letters++) {
        const int i = in->operand_count++;
        if (*letters == 'c') {
            in->operand[i] = p->carry;
            continue;
        }
        in->operand[i] = value_of(p, o, tolower(*letters), in);
        const sim_value *value = &p->values.items[in->operand[i]];
        if (i < in->result_count && value->is_preset)
            sim_refuse(p, "`%s` writes to a constant", in->mnemonic);
        in->wide |= value->is_wide << i;
        if (o->is_address && o->variable && addresses == 0)
            in->is.space = o->variable->space;
        if (o->is_address)
            in->offset[addresses++] = o->offset;
        o++;
    }
}

static void note_needs(sim_kernel *kernel, const sim_instruction *in, const char *letters) {
    const uint32_t bytes = in->is.type.bytes * in->is.vector;
    const bool is_access = strchr(letters, 'a') && bytes && in->flow == SIM_PLAIN;
    if (is_access && (in->is.space == SIM_SHARED || in->is.space == SIM_GENERIC))
        kernel->narrowest_shared_access = SIM_MIN(kernel->narrowest_shared_access, bytes);
    if (is_access && (in->is.space == SIM_GLOBAL || in->is.space == SIM_GENERIC))
        kernel->narrowest_global_access = SIM_MIN(kernel->narrowest_global_access, bytes);
    kernel->has_barrier |= in->flow == SIM_BARRIER;
    kernel->has_global_atomics |= strncmp(in->mnemonic, "atom.", 5) == 0 && in->is.space != SIM_SHARED;
    kernel->has_global_atomics |= strncmp(in->mnemonic, "red.", 4) == 0 && in->is.space != SIM_SHARED;
}

static void take_form(sim_instruction *in, const sim_form *form) {
    in->run = form->run;
    in->variant = form->variant;
    in->flow = form->flow;
    in->is_straight = !in->guard && (in->flow == SIM_PLAIN || in->flow == SIM_WHOLE_WARP);
    if (in->is.rounding != SIM_NEAREST || in->is.flushes || in->is.saturates) {
        in->inner = in->run;
        in->run = sim_host_interpreter()->run_modified;
    }
}

void sim_decode(sim_parser *p, sim_instruction *in) {
    operand_list list = {.count = 0};
    bool is_known = false;
    in->is = sim_read_modifiers(in->mnemonic);
    for (const sim_form *const *table = sim_host_interpreter()->tables; *table; table++) {
        for (const sim_form *form = *table; form->pattern; form++) {
            if ((form->pattern[0] != in->mnemonic[0] && form->pattern[0] != '{') ||
                !sim_matches(form->pattern, in->mnemonic))
                continue;
            if (!is_known)
                parse_operands(p, &list);
            is_known = true;
            char letters[SIM_MAX_OPERANDS + 1];
            in->result_count = spell_out(form, in->is.vector, letters);
            if (all_fit(p, &list, letters)) {
                bind_operands(p, in, &list, letters);
                take_form(in, form);
                note_needs(p->kernel, in, letters);
                return;
            }
        }
    }
    sim_refuse(p, "the simulator does not know the instruction `%s`%s", in->mnemonic,
               is_known ? " with these operands" : "");
}
