/* What to tell someone who used a name that does not exist. */
#ifndef LEHR_CLI_SPELLING_H
#define LEHR_CLI_SPELLING_H

/* The name that `word` most likely was meant to be, or NULL if none is near. */
const char *lehr_nearest_name(const char *word, const char *const *names, int count);

#endif
