/* Declarations, and the values that names stand for. */
#include <stdlib.h>
#include <string.h>

#include "ptx/forms.h"
#include "ptx/parser.h"

static void parse_name(sim_parser *p, sim_symbol *symbol) {
    symbol->name = sim_take(p);
    symbol->size = symbol->type.bytes;
    symbol->range = 0;
    if (sim_accept(p, "<")) {
        symbol->range = sim_take_number(p, 4);
        sim_expect(p, ">");
    }
    for (; sim_accept(p, "["); sim_expect(p, "]")) {
        symbol->is_dynamic = sim_next_is(p, "]");
        symbol->size *= symbol->is_dynamic ? 0 : sim_take_number(p, 4);
    }
}

sim_symbol sim_parse_declaration(sim_parser *p) {
    sim_symbol symbol = {.is_register = sim_next_is(p, ".reg"), .space = sim_read_modifiers(p->at->text).space};
    sim_take(p);
    bool is_pointer = false; /* what follows .ptr describes the memory that is pointed to */
    while (p->at->text[0] == '.') {
        const char *word = sim_take(p) + 1;
        const sim_type type = sim_type_named(word, strlen(word));
        if (type.bytes) {
            symbol.type = type;
        } else if (strcmp(word, "align") == 0) {
            const uint32_t alignment = sim_take_number(p, 4);
            symbol.alignment = is_pointer ? symbol.alignment : alignment;
        } else if (strcmp(word, "pred") == 0) {
            symbol.is_predicate = true;
        } else if (sim_matches("{ptr,global}", word)) {
            is_pointer = true;
        } else {
            sim_refuse(p, "the simulator does not know `.%s` in a declaration", word);
        }
    }
    symbol.alignment = SIM_MAX(symbol.alignment, SIM_MAX(symbol.type.bytes, 1U));
    parse_name(p, &symbol);
    return symbol;
}

uint32_t sim_reserve(uint32_t *end, const sim_symbol *variable) {
    const uint32_t start = sim_round_up(*end, variable->alignment);
    *end = start + variable->size;
    return start;
}

uint32_t sim_new_value(sim_parser *p, sim_value value) {
    SIM_APPEND(p->values) = value;
    return p->values.count - 1;
}

/* The parameters of calls live in local memory. */
void sim_declare_in_function(sim_parser *p) {
    sim_symbol symbol = sim_parse_declaration(p);
    for (;; parse_name(p, &symbol)) {
        if (symbol.is_register) {
            symbol.address = p->values.count;
            for (uint32_t i = 0; i < SIM_MAX(symbol.range, 1); i++)
                sim_new_value(p, (sim_value){.is_wide = symbol.type.bytes == 8, .is_predicate = symbol.is_predicate});
        } else if (symbol.space != SIM_SHARED) {
            symbol.space = SIM_LOCAL;
            symbol.address = sim_reserve(&p->kernel->local_bytes, &symbol);
        }
        SIM_APPEND(p->symbols) = symbol;
        if (!sim_accept(p, ","))
            break;
    }
    sim_expect(p, ";");
}

static uint32_t preset(sim_parser *p, sim_source source, uint64_t constant, bool is_wide) {
    for (size_t i = 0; i < p->presets.count; i++) {
        const sim_value *known = &p->values.items[p->presets.items[i]];
        if (known->constant == constant && known->source == source && known->is_wide == is_wide)
            return p->presets.items[i];
    }
    const sim_value value = {.is_wide = is_wide, .is_preset = true, .source = source, .constant = constant};
    return SIM_APPEND(p->presets) = sim_new_value(p, value);
}

uint32_t sim_constant(sim_parser *p, uint64_t bits, bool is_wide) { return preset(p, SIM_CONSTANT, bits, is_wide); }

static uint32_t special_register(sim_parser *p, const char *name) {
    static const struct {
        const char *pattern;
        sim_source source;
    } specials[] = {{"%tid.{x,y,z}", SIM_THREAD_INDEX},  {"%ntid.{x,y,z}", SIM_BLOCK_SIZE},
                    {"%ctaid.{x,y,z}", SIM_BLOCK_INDEX}, {"%nctaid.{x,y,z}", SIM_GRID_SIZE},
                    {"%laneid", SIM_LANE_INDEX},         {"%lanemask_lt", SIM_LANES_BELOW},
                    {"%warpid", SIM_WARP_INDEX}};
    const char *axis = strchr(name, '.');
    for (size_t i = 0; i < SIM_COUNT(specials); i++)
        if (sim_matches(specials[i].pattern, name))
            return preset(p, specials[i].source, axis ? axis[1] - 'x' : 0, false);
    return strcmp(name, "WARP_SZ") == 0 ? sim_constant(p, SIM_LANES, false) : 0;
}

uint32_t sim_find_register(sim_parser *p, const char *name) {
    for (size_t i = p->symbols.count; i-- > p->first_visible;) {
        const sim_symbol *symbol = &p->symbols.items[i];
        const size_t length = symbol->is_register ? strlen(symbol->name) : 0;
        if (!length || strncmp(name, symbol->name, length) != 0)
            continue;
        char *end;
        const unsigned long index = strtoul(name + length, &end, 10);
        if (symbol->range ? name[length] && !*end && index < symbol->range : !name[length])
            return symbol->address + index;
    }
    return special_register(p, name);
}

sim_symbol *sim_find_variable(sim_parser *p, const char *name) {
    for (size_t i = p->symbols.count; i-- > 0;) {
        sim_symbol *symbol = &p->symbols.items[i];
        const bool is_visible = i >= p->first_visible || i < p->program_symbol_count;
        if (is_visible && !symbol->is_register && strcmp(symbol->name, name) == 0)
            return symbol;
    }
    sim_refuse(p, "`%s` is not declared, or the simulator does not know it", name);
}

static void place_in_shared_memory(sim_parser *p, sim_symbol *variable) {
    p->shared_end = sim_round_up(p->shared_end, 16) + SIM_SHARED_GAP;
    variable->address = sim_reserve(&p->shared_end, variable);
    variable->placed_in = p->kernel;
    sim_reserve(&p->kernel->static_shared_bytes, variable);
    SIM_APPEND(p->kernel->shared_variables) = (sim_extent){variable->address, variable->size};
}

uint32_t sim_address_of(sim_parser *p, sim_symbol *variable, bool is_wide) {
    if (variable->space == SIM_SHARED && variable->is_dynamic)
        return p->dynamic_shared + is_wide;
    if (variable->space == SIM_SHARED && variable->placed_in != p->kernel)
        place_in_shared_memory(p, variable);
    return sim_constant(p, variable->address, is_wide);
}
