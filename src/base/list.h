/* Intrusive circular lists. A link that is on no list points at itself. */
#ifndef PLAIT_BASE_LIST_H
#define PLAIT_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define plait_container_of(pointer, type, member)                                                  \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

typedef struct plait_list {
    struct plait_list *next;
    struct plait_list *prev;
} plait_list_t;

static inline void plait_list_init(plait_list_t *list)
{
    list->next = list;
    list->prev = list;
}

static inline bool plait_list_empty(const plait_list_t *list)
{
    return list->next == list;
}

static inline void plait_list_append(plait_list_t *list, plait_list_t *link)
{
    link->next = list;
    link->prev = list->prev;
    list->prev->next = link;
    list->prev = link;
}

/* Harmless on a link that is on no list. */
static inline void plait_list_remove(plait_list_t *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    plait_list_init(link);
}

static inline void plait_list_move(plait_list_t *list, plait_list_t *link)
{
    plait_list_remove(link);
    plait_list_append(list, link);
}

/* The first link, removed, or NULL. */
static inline plait_list_t *plait_list_pop(plait_list_t *list)
{
    plait_list_t *link = list->next;

    if (link == list) {
        return NULL;
    }
    list->next = link->next;
    link->next->prev = list;
    plait_list_init(link);
    return link;
}

/* The body may remove `link`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that it declares */
#define plait_list_for_each(link, list)                                                            \
    for (plait_list_t *link = (list)->next, *link##_next = (link)->next; (link) != (list);         \
         (link) = link##_next, link##_next = (link)->next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
