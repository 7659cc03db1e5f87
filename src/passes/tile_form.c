#include "passes/tile_form.h"

/* The last letter of the result that is in one operand alone. In a convolution it is a channel, and the operand that
 * the windows slide over is A. */
lehr_tile_form lehr_tile_form_of(const lehr_node *contraction) {
    const lehr_contract_attributes *c = contraction->attributes;
    lehr_tile_form form = {0};
    for (const char *letter = c->letters[LEHR_RESULT]; *letter; letter++)
        for (int b = 0; b < 2; b++) {
            const bool is_slid_over = c->in[0] && lehr_letter_axis(c, b, c->in[0]) >= 0;
            if (lehr_letter_axis(c, b, *letter) >= 0 && lehr_letter_axis(c, !b, *letter) < 0 && !is_slid_over)
                form = (lehr_tile_form){*letter, !b, b};
        }
    return form;
}
