#include "data/datasets/known_sets.h"

#include <string.h>

#include "data/fetch.h"
#include "data/support.h"
#include "runtime/context.h"

#define TORONTO "https://www.cs.toronto.edu/~kriz"

/* The files that torchvision fetches, from where it does. */
static const lehr_known_set sets[] = {
    {"mnist",
     "https://ossci-datasets.s3.amazonaws.com/mnist",
     lehr_holds_mnist,
     {{"train-images-idx3-ubyte.gz", "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"},
      {"train-labels-idx1-ubyte.gz", "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"},
      {"t10k-images-idx3-ubyte.gz", "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"},
      {"t10k-labels-idx1-ubyte.gz", "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"}}},
    {"cifar10",
     TORONTO,
     lehr_holds_cifar10,
     {{"cifar-10-python.tar.gz", "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"}}},
    {"cifar100",
     TORONTO,
     lehr_holds_cifar100,
     {{"cifar-100-python.tar.gz", "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"}}},
};

bool lehr_download_set(lehr_context *context, const lehr_known_set *set, const char *folder, const char *mirror) {
    if (set->is_held(context, folder))
        return true;
    const char *address = mirror && *mirror ? mirror : set->address;
    for (int i = 0; i < LEHR_MAX_SET_FILES && set->files[i].name; i++) {
        const char *url = lehr_url_within(&context->arena, address, set->files[i].name);
        const char *path = lehr_format(&context->arena, "%s/%s", folder, set->files[i].name);
        if (!lehr_check(context, lehr_fetch(context, url, path, &(lehr_fetch_options){.sha256 = set->files[i].sha256})))
            return false;
    }
    return true;
}

lehr_status lehr_download_dataset(lehr_context *context, const char *name, const char *folder, const char *mirror) {
    const lehr_known_set *set = NULL;
    for (int i = 0; name && i < LEHR_LENGTH(sets); i++)
        set = strcmp(name, sets[i].name) == 0 ? &sets[i] : set;
    if (!set || !folder || !*folder)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "download_dataset: name mnist, cifar10 or cifar100, and a folder");
    else if (!lehr_failed(context))
        lehr_download_set(context, set, folder, mirror);
    return lehr_take_status(context);
}
