/* What the files of the PTX parser share. */
#ifndef GPU_SIM_PARSER_H
#define GPU_SIM_PARSER_H

#include <setjmp.h>

#include "ptx/program.h"

typedef struct {
    const char *text; /* empty at the end of the program */
    int line;
} sim_token;

/* A variable, a parameter or a register, as its declaration gives it. */
typedef struct {
    const char *name;
    sim_type type;
    bool is_register, is_predicate, is_dynamic;
    sim_space space;
    uint32_t size, alignment;
    uint32_t range;              /* the 9 of %r<9>, or 0 */
    uint64_t address;            /* of a register, its first value */
    const sim_kernel *placed_in; /* shared memory is laid out anew for each kernel */
} sim_symbol;

/* A virtual register. Until registers are allocated, an operand is the index of one. Value 0 is `_`. */
typedef struct {
    bool is_wide, is_predicate, is_preset;
    sim_source source;
    uint64_t constant;
} sim_value;

typedef struct {
    const char *name;
    bool is_kernel;
    const sim_token *results, *parameters; /* the opening parenthesis, or null */
    const sim_token *body;
} sim_function;

typedef struct {
    const char *name;
    uint32_t position;
} sim_label;

typedef struct {
    SIM_ARRAY(sim_token) tokens;
    const sim_token *at;
    jmp_buf refused;
    CUresult refusal;
    sim_target target;
    sim_program *program;
    SIM_ARRAY(sim_function) functions;
    /* A function sees the program's symbols, which come first, and those from `first_visible` on. */
    SIM_ARRAY(sim_symbol) symbols;
    size_t program_symbol_count, first_visible;

    /* The kernel that is being decoded. */
    sim_kernel *kernel;
    SIM_ARRAY(sim_value) values;
    SIM_ARRAY(uint32_t) presets;
    SIM_ARRAY(sim_label) labels, branches;
    uint32_t carry, dynamic_shared; /* values */
    uint32_t shared_end;
    int call_depth;
} sim_parser;

/* tokens.c */
void sim_tokenize(sim_parser *p, const char *ptx);
_Noreturn void sim_refuse(sim_parser *p, const char *format, ...) SIM_PRINTF(2);
bool sim_next_is(const sim_parser *p, const char *text);
bool sim_accept(sim_parser *p, const char *text);
void sim_expect(sim_parser *p, const char *text);
const char *sim_take(sim_parser *p);
bool sim_next_is_number(const sim_parser *p);
uint64_t sim_take_number(sim_parser *p, int bytes); /* a float comes as its bits at that width */
void sim_skip_group(sim_parser *p, const char *open, const char *close);

/* symbols.c */
sim_symbol sim_parse_declaration(sim_parser *p);
void sim_declare_in_function(sim_parser *p);
uint32_t sim_reserve(uint32_t *end, const sim_symbol *variable);
sim_symbol *sim_find_variable(sim_parser *p, const char *name);
uint32_t sim_new_value(sim_parser *p, sim_value value);
uint32_t sim_constant(sim_parser *p, uint64_t bits, bool is_wide);
uint32_t sim_find_register(sim_parser *p, const char *name); /* 0 if there is none */
uint32_t sim_address_of(sim_parser *p, sim_symbol *variable, bool is_wide);

/* instruction.c: reads the operands of `in`, and finds its form. */
void sim_decode(sim_parser *p, sim_instruction *in);

/* body.c */
void sim_parse_kernel(sim_parser *p, const sim_function *entry);

/* registers.c */
void sim_allocate_registers(sim_parser *p);

#endif
