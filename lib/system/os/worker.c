#include "system/os/worker.h"

#include <pthread.h>
#include <signal.h>

#include "base/error.h"
#include "base/memory.h"

struct lattice__worker {
    uv_async_t signal;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    struct lattice__list waiting, finished;
    bool is_closing;
};

static void *work_until_closed(void *userdata)
{
    struct lattice__worker *worker = userdata;
    pthread_mutex_lock(&worker->lock);
    while (!worker->is_closing) {
        struct lattice__work *work = LIST_FIRST(&worker->waiting, struct lattice__work, link);
        if (!work) {
            pthread_cond_wait(&worker->has_news, &worker->lock);
            continue;
        }
        lattice__list_remove(&work->link);
        pthread_mutex_unlock(&worker->lock);
        work->result.status = work->run(work, &work->result);
        pthread_mutex_lock(&worker->lock);
        lattice__list_append(&worker->finished, &work->link);
        uv_async_send(&worker->signal);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static void hand_back(struct lattice__worker *worker, struct lattice__list *works)
{
    for (;;) {
        pthread_mutex_lock(&worker->lock);
        struct lattice__work *work = LIST_FIRST(works, struct lattice__work, link);
        if (work)
            lattice__list_remove(&work->link);
        pthread_mutex_unlock(&worker->lock);
        if (!work)
            return;
        lattice_error result = work->result;
        work->done(work, result.status ? &result : NULL);
    }
}

static void on_signal(uv_async_t *signal)
{
    struct lattice__worker *worker = CONTAINER_OF(signal, struct lattice__worker, signal);
    hand_back(worker, &worker->finished);
}

lattice_status lattice__worker_new(struct lattice__loop *loop, struct lattice__worker **out,
                                   lattice_error *error)
{
    OWNED(lattice_free) struct lattice__worker *worker = lattice__calloc(1, sizeof(*worker));
    if (!worker)
        return lattice__fail_nomem(error);
    *worker = (struct lattice__worker){ .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .has_news = PTHREAD_COND_INITIALIZER };
    /* The program's signals are not for our thread. */
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int result = pthread_create(&worker->thread, NULL, work_until_closed, worker);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (result != 0)
        return lattice__fail_errno(error, result, "", "cannot start a thread");
    uv_async_init(&loop->uv, &worker->signal, on_signal);
    *out = MOVE(worker);
    return LATTICE_OK;
}

static void free_worker(uv_handle_t *signal)
{
    lattice_free(signal);
}

void lattice__worker_free(struct lattice__worker *worker)
{
    if (!worker)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->is_closing = true;
    pthread_cond_signal(&worker->has_news);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    hand_back(worker, &worker->finished);
    hand_back(worker, &worker->waiting);
    uv_close((uv_handle_t *)&worker->signal, free_worker);
}

void lattice__worker_add(struct lattice__worker *worker, struct lattice__work *work)
{
    work->result = (lattice_error){ LATTICE_ERR_CANCELLED, "the server is stopping" };
    pthread_mutex_lock(&worker->lock);
    lattice__list_append(&worker->waiting, &work->link);
    pthread_cond_signal(&worker->has_news);
    pthread_mutex_unlock(&worker->lock);
}
