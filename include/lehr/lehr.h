/* lehr: a training compiler for CPUs and NVIDIA GPUs. Programs include only this header. See docs/c-api.md. */
#ifndef LEHR_H
#define LEHR_H

#include "chat.h"
#include "context.h"
#include "custom.h"
#include "data.h"
#include "dist.h"
#include "explain.h"
#include "fetch.h"
#include "fft.h"
#include "generate.h"
#include "graph.h"
#include "image.h"
#include "indexing.h"
#include "lora.h"
#include "models.h"
#include "nn.h"
#include "ops.h"
#include "optim.h"
#include "predict.h"
#include "pretrained.h"
#include "random.h"
#include "recipe.h"
#include "run_folder.h"
#include "sequence.h"
#include "special.h"
#include "step.h"
#include "tensor.h"
#include "tokenizer.h"
#include "train.h"

#ifndef LEHR_NO_SOURCE_LINES
#include "source_lines.h"
#endif

#endif
