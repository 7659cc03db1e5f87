/* All that the PyTorch front end may call. The build preprocesses this file and embeds the text in liblehr, as
 * `lehr_interface`, from which python/lehr/_declarations.py makes the declarations for ctypes. */
#ifndef LEHR_RUNTIME_FRONT_END_H
#define LEHR_RUNTIME_FRONT_END_H

#include <lehr/custom.h>
#include <lehr/dist.h>
#include <lehr/fft.h>
#include <lehr/indexing.h>
#include <lehr/optim.h>
#include <lehr/sequence.h>
#include <lehr/special.h>
#include <lehr/step.h>

#include "runtime/checkpointing.h"
#include "runtime/shared_device.h"

/* Macros do not survive the preprocessor. */
enum { LEHR_FRONT_END_MAX_RANK = LEHR_MAX_RANK };

/* Gives a group the update rule of that name, such as "adamw", with all of its settings 0. Call it before the optimizer
 * has any state. */
void lehr_set_group_rule(lehr_optimizer *optimizer, int group, const char *name);

#endif
