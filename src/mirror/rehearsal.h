/* Asking a mirror's server at once what the definitions of its new loads will ask one by one. */
#ifndef DELTA_LOAD_MIRROR_REHEARSAL_H
#define DELTA_LOAD_MIRROR_REHEARSAL_H

#include "mirror/inventory.h"

extern void with_rehearsal(const Mirror *mirror, const List *tables, void (*action)(void *), void *arg);

#endif
