#include "backend/cuda/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

#define TOOLKIT "{lib64,lib}"
#define PACKAGE "nvidia/{cu13,cuda_nvrtc,cublas,nccl}/lib"
#define PYTHON "lib/python3*/{site,dist}-packages/" PACKAGE

/* Patterns of folders, each below the one that a variable names. */
static const struct {
    const char *variable, *pattern;
} places[] = {
    {"CUDA_HOME", TOOLKIT},      {"CUDA_PATH", TOOLKIT},
    {"VIRTUAL_ENV", PYTHON},     {"CONDA_PREFIX", "{lib," PYTHON "}"},
    {"HOME", ".local/" PYTHON},  {NULL, "{usr/local/cuda,opt/cuda,usr/local/cuda-*}/" TOOLKIT},
    {NULL, "usr/local/" PYTHON},
};

static void *open_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }

/* Opens the first file below the folder that matches. */
static void *open_match(const char *folder, const char *pattern, const char *name, int major) {
    char plain[2 * PATH_MAX], whole[3 * PATH_MAX];
    size_t length = 0;
    for (; *folder && length + 2 < sizeof plain; plain[length++] = *folder++)
        if (strchr("*?[]{},\\", *folder))
            plain[length++] = '\\';
    (void)snprintf(whole, sizeof whole, "%.*s/%s/%s.so.%d*", (int)length, plain, pattern, name, major);
    glob_t found = {0};
    void *library = NULL;
    if (glob(whole, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; !library && i < found.gl_pathc; i++)
            library = open_library(found.gl_pathv[i]);
    globfree(&found);
    return library;
}

/* Likewise from the folder of the library that holds the address. */
static void *open_near(const void *address, const char *pattern, const char *name, int major) {
    Dl_info holder;
    if (!dladdr(address, &holder) || !strchr(holder.dli_fname, '/'))
        return NULL;
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(holder.dli_fname, '/') - holder.dli_fname),
                   holder.dli_fname);
    return open_match(folder, pattern, name, major);
}

void *lehr_open_library_beside(const void *address, const char *name, int major) {
    return open_near(address, ".", name, major);
}

static void *open_by_name(const char *name, int major, int flags) {
    char file[NAME_MAX];
    (void)snprintf(file, sizeof file, "%s.so.%d", name, major);
    return dlopen(file, RTLD_NOW | RTLD_LOCAL | flags);
}

void *lehr_open_nvidia_library(const char *name, int major) {
    void *library = open_by_name(name, major, RTLD_NOLOAD);
    if (library || open_by_name(name, major - 1, RTLD_NOLOAD))
        return library;
    library = open_by_name(name, major, 0);
    if (!library) /* lehr's wheel has its libraries in site-packages/lehr/_native */
        library = open_near(places, "../../" PACKAGE, name, major);
    for (int i = 0; !library && i < LEHR_LENGTH(places); i++) {
        const char *root = places[i].variable ? getenv(places[i].variable) : "/";
        if (root && *root == '/')
            library = open_match(root, places[i].pattern, name, major);
    }
    return library;
}

const char *lehr_find_functions(void *table, void *library, const lehr_library_function *functions, int count) {
    const char *missing = NULL;
    for (int i = 0; i < count; i++) {
        void *address = dlsym(library, functions[i].name);
        memcpy((char *)table + functions[i].offset, &address, sizeof address);
        missing = address ? missing : functions[i].name;
    }
    return missing;
}
