/* ChannelsLast is here so that Composer's recipes carry over. A graph has no strides, so there is nothing to convert.
 */
#include <lehr/lehr.h>

static lehr_status on_event(void *self, lehr_event event, lehr_train_state *state) {
    (void)self, (void)event, (void)state;
    return LEHR_OK;
}

lehr_callback *lehr_channels_last(lehr_context *context) { return lehr_callback_create(context, on_event, NULL, 0); }
