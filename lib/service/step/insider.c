#include "service/step/insider.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/enclosure/container/entry.h"
#include "system/runtime/step_files.h"

struct lattice__insider {
    pthread_t thread;
    sem_t asked, done;
    void (*task)(void *userdata); /* NULL ends the thread. */
    void *userdata;
};

static void *serve(void *userdata)
{
    struct lattice__insider *insider = userdata;
    while (TEMP_FAILURE_RETRY(sem_wait(&insider->asked)) == 0 && insider->task) {
        insider->task(insider->userdata);
        sem_post(&insider->done);
    }
    return NULL;
}

void lattice__insider_call(struct lattice__insider *insider, void (*task)(void *userdata),
                           void *userdata)
{
    if (!insider) {
        task(userdata);
        return;
    }
    insider->task = task;
    insider->userdata = userdata;
    sem_post(&insider->asked);
    TEMP_FAILURE_RETRY(sem_wait(&insider->done));
}

static void enter(void *userdata)
{
    *(int *)userdata = lattice__entry_use(LATTICE__STEP_CONTAINER_FD) ? 0 : errno;
    close(LATTICE__STEP_CONTAINER_FD);
}

lattice_status lattice__insider_new(struct lattice__insider **out, lattice_error *error)
{
    if (!lattice__entry_was_passed_on())
        return LATTICE_OK;
    OWNED(lattice_free) struct lattice__insider *insider = lattice__calloc(1, sizeof(*insider));
    if (!insider)
        return lattice__fail_nomem(error);
    sem_init(&insider->asked, 0, 0);
    sem_init(&insider->done, 0, 0);
    /* The user could trace the thread that is first to give its capabilities up, and so the other.
     */
    int cause = prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0
                    ? pthread_create(&insider->thread, NULL, serve, insider)
                    : errno;
    if (cause)
        return lattice__fail_errno(error, cause, "", "cannot start a thread");
    *out = MOVE(insider);
    lattice__insider_call(*out, enter, &cause);
    if (cause || !lattice__entry_waive())
        return lattice__fail_errno(error, cause ? cause : errno, "", "cannot enter the container");
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
    return LATTICE_OK;
}

void lattice__insider_free(struct lattice__insider *insider)
{
    if (!insider)
        return;
    insider->task = NULL;
    sem_post(&insider->asked);
    pthread_join(insider->thread, NULL);
    lattice_free(insider);
}
