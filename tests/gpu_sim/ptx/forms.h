/* The instructions that the simulator knows. Whatever matches no form is refused. */
#ifndef GPU_SIM_FORMS_H
#define GPU_SIM_FORMS_H

#include "ptx/program.h"

typedef struct {
    /* Mnemonics, with alternatives in braces as in a shell: "add{.rn,}.f32". */
    const char *pattern;
    /* A letter for each operand, with the results before "=":
     *   w  32 bits or fewer     d  64 bits     x  either     p  a predicate     a  an address in brackets
     *   v  as many x as the mnemonic's vector has            c  the carry flag, which the text does not name
     * A capital is an element of a list in braces. */
    const char *operands;
    sim_handler *run;
    int variant;
    sim_flow flow;
} sim_form;

/* The interpreter, compiled for one of the host's instruction sets. Each table ends with an empty form. */
typedef struct {
    const sim_form *tables[8];
    sim_handler *run_modified; /* runs `inner` with the instruction's rounding, flushing and saturation */
    void (*run_warp)(sim_warp *w);
} sim_interpreter;

/* Picks the fastest that this processor runs, with vectors up to this wide. All give the same bits. */
void sim_choose_interpreter(int vector_bits);
const sim_interpreter *sim_host_interpreter(void);

bool sim_matches(const char *pattern, const char *text);
sim_modifiers sim_read_modifiers(const char *mnemonic);

/* Takes a name without its dot. The result has no bytes if it is no type. */
sim_type sim_type_named(const char *name, size_t length);

#endif
