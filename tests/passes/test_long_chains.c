/* What the compiler makes of a graph grows no faster than the graph. */
#include <string.h>

#include "backend/cpu/emit.h"
#include "support/stages.h"

static lehr_value riffle(lehr_graph *g, lehr_value x) {
    return lehr_reshape(g, lehr_transpose(g, x, 0, 1), lehr_shape_of(g, x));
}

static lehr_value roll(lehr_graph *g, lehr_value x) {
    return lehr_narrow(g, lehr_cat(g, (lehr_value[]){x, x}, 2, 1), 1, lehr_fixed(1), lehr_size_of(g, x, 1));
}

static lehr_value repeat_and_pick(lehr_graph *g, lehr_value x) {
    const lehr_shape shape = lehr_shape_of(g, x);
    const lehr_value twice = lehr_broadcast_to(g, x, LEHR_SHAPE(lehr_fixed(2), shape.size[0], shape.size[1]));
    return lehr_reshape(g, lehr_narrow(g, twice, 0, lehr_fixed(1), lehr_fixed(1)), shape);
}

static lehr_value output_again(lehr_graph *g, lehr_value x) {
    output_of(g, x);
    return x;
}

static const struct {
    const char *name;
    lehr_value (*link)(lehr_graph *g, lehr_value x);
    int length;
} chains[] = {
    {"riffle", riffle, 40},
    {"roll", roll, 14},
    {"repeat and pick", repeat_and_pick, 20000},
    {"output again", output_again, 1000},
};

static void no_kernel_outgrows_the_c_compiler(void **state) {
    enum { LONGEST_BODY = 32 << 10, LANES = 16 };
    for (int c = 0; c < LEHR_LENGTH(chains); c++) {
        lehr_graph *g = lehr_begin(*state);
        lehr_value x = zeros_in(g, LEHR_F32, LEHR_INTS(600, 350));
        for (int i = 0; i < chains[c].length; i++)
            x = chains[c].link(g, x);
        output_of(g, x);
        const lehr_schedule *schedule = schedule_of(g);
        LEHR_EACH (k, schedule->kernels) {
            const size_t bytes = strlen(lehr_emit_loop(*k, &schedule->exprs, LANES).body);
            if (bytes > LONGEST_BODY)
                fail_msg("%s: a kernel is %zu bytes of C", chains[c].name, bytes);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {context_test(no_kernel_outgrows_the_c_compiler)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
