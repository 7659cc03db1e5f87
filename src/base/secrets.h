/* Keeping credentials out of what lehr writes. */
#ifndef LEHR_BASE_SECRETS_H
#define LEHR_BASE_SECRETS_H

/* Removes the user, the password and the query, which may hold a signature, from each URL in the text. */
void lehr_hide_secrets(char *text);

#endif
