#include "support/steps.h"

/* Each block of rows packs its own part of so large a B. Row i of A picks row 5 i of B, so the product is known. */
static void a_huge_operand_is_packed_in_pieces(void **state) {
    enum { ROWS = 400, TERMS = 2050, COLUMNS = 4100, PERIOD = 1021 };
    lehr_context *context = *state;
    lehr_tensor *a = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(ROWS, TERMS));
    lehr_tensor *b = lehr_tensor_create(context, LEHR_F32, LEHR_INTS(TERMS, COLUMNS));
    for (int64_t i = 0; i < ROWS; i++)
        lehr_tensor_set(a, i * TERMS + 5 * i, 1);
    float *elements = lehr_tensor_data(b);
    for (int i = 0; i < TERMS * COLUMNS; i++)
        elements[i] = (float)(i % PERIOD);
    lehr_graph *g = lehr_begin(context);
    lehr_tensor *product = output_of(g, lehr_matmul(g, lehr_input(g, a), lehr_input(g, b)));
    run_step(g);
    const float *got = lehr_tensor_data(product);
    for (int64_t i = 0; i < ROWS; i++)
        assert_memory_equal(got + i * COLUMNS, elements + 5 * i * COLUMNS, COLUMNS * sizeof *got);
}

int main(void) {
    const struct CMUnitTest tests[] = {test_on(cpu, a_huge_operand_is_packed_in_pieces)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
