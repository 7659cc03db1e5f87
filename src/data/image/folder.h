/* What a folder of images looks like. */
#ifndef LEHR_DATA_IMAGE_FOLDER_H
#define LEHR_DATA_IMAGE_FOLDER_H

#include <stdbool.h>

/* Whether JPEG or PNG files lie directly in the folder, and no subfolder: so that it is a class, and no set of them. */
bool lehr_is_class_folder(const char *path);

#endif
