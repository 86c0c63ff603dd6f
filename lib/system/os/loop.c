#include "system/os/loop.h"

#include "base/error.h"
#include "base/memory.h"

/* Tasks that keep deferring each other must not starve the sockets. */
enum {
    TASKS_PER_TURN = 1024,
    SLOW_NS_PER_TURN = 2000000,
};

struct lattice__timer {
    uv_timer_t handle;
    lattice__callback fire;
    void *userdata;
};

struct lattice__watch {
    uv_poll_t handle;
    int events;
    lattice__callback ready;
    void *userdata;
};

static void on_interrupt(uv_async_t *handle)
{
    uv_stop(handle->loop);
}

lattice_status lattice__loop_open(struct lattice__loop *loop, lattice_error *error)
{
    int result = uv_loop_init(&loop->uv);
    if (result != 0)
        return lattice__fail_errno(error, -result, "", "cannot make an event loop");
    uv_idle_init(&loop->uv, &loop->idle);
    uv_async_init(&loop->uv, &loop->interrupt, on_interrupt);
    loop->is_open = true;
    return LATTICE_OK;
}

void lattice__loop_close(struct lattice__loop *loop)
{
    if (!loop->is_open)
        return;
    uv_close((uv_handle_t *)&loop->idle, NULL);
    uv_close((uv_handle_t *)&loop->interrupt, NULL);
    while (uv_loop_close(&loop->uv) == UV_EBUSY)
        uv_run(&loop->uv, UV_RUN_DEFAULT);
    loop->is_open = false;
}

static lattice_status run(struct lattice__loop *loop, uv_run_mode mode, lattice_error *error)
{
    if (loop->failure.status == LATTICE_OK)
        uv_run(&loop->uv, mode);
    return loop->failure.status ? lattice__error_copy(error, &loop->failure) : LATTICE_OK;
}

lattice_status lattice__loop_run(struct lattice__loop *loop, lattice_error *error)
{
    return run(loop, UV_RUN_DEFAULT, error);
}

lattice_status lattice__loop_process(struct lattice__loop *loop, lattice_error *error)
{
    return run(loop, UV_RUN_NOWAIT, error);
}

int lattice__loop_get_fd(const struct lattice__loop *loop)
{
    return uv_backend_fd(&loop->uv);
}

int lattice__loop_get_timeout_ms(const struct lattice__loop *loop)
{
    return uv_backend_timeout(&loop->uv);
}

void lattice__loop_stop(struct lattice__loop *loop)
{
    uv_stop(&loop->uv);
}

void lattice__loop_interrupt(struct lattice__loop *loop)
{
    uv_async_send(&loop->interrupt);
}

void lattice__loop_fail(struct lattice__loop *loop, const lattice_error *failure)
{
    if (loop->failure.status == LATTICE_OK)
        loop->failure = *failure;
    uv_stop(&loop->uv);
}

static bool run_first(struct lattice__list *tasks)
{
    struct lattice__task *task = LIST_FIRST(tasks, struct lattice__task, link);
    if (task) {
        lattice__list_remove(&task->link);
        task->run(task->userdata);
    }
    return task != NULL;
}

static void run_tasks(uv_idle_t *idle)
{
    struct lattice__loop *loop = CONTAINER_OF(idle, struct lattice__loop, idle);
    for (int i = 0; i < TASKS_PER_TURN && run_first(&loop->tasks); i++)
        continue;
    if (!lattice__list_is_empty(&loop->slow_tasks)) {
        uint64_t end_ns = uv_hrtime() + SLOW_NS_PER_TURN;
        while (run_first(&loop->slow_tasks) && uv_hrtime() < end_ns)
            continue;
    }
    if (lattice__list_is_empty(&loop->tasks) && lattice__list_is_empty(&loop->slow_tasks))
        uv_idle_stop(idle);
}

static void defer(struct lattice__task *task, struct lattice__loop *loop,
                  struct lattice__list *tasks)
{
    if (lattice__list_is_linked(&task->link))
        return;
    lattice__list_append(tasks, &task->link);
    uv_idle_start(&loop->idle, run_tasks);
}

void lattice__task_defer(struct lattice__task *task, struct lattice__loop *loop)
{
    defer(task, loop, &loop->tasks);
}

void lattice__task_defer_slow(struct lattice__task *task, struct lattice__loop *loop,
                              bool is_urgent)
{
    /* Appending to the first of a circular list puts a link before it. */
    bool jumps = is_urgent && !lattice__list_is_empty(&loop->slow_tasks);
    defer(task, loop, jumps ? loop->slow_tasks.next : &loop->slow_tasks);
}

void lattice__task_cancel(struct lattice__task *task)
{
    lattice__list_remove(&task->link);
}

/* Each handle is the first member of its allocation. */
static void free_handle(uv_handle_t *handle)
{
    lattice_free(handle);
}

struct lattice__timer *lattice__timer_new(struct lattice__loop *loop, lattice__callback fire,
                                          void *userdata)
{
    struct lattice__timer *timer = lattice__calloc(1, sizeof(*timer));
    if (!timer)
        return NULL;
    uv_timer_init(&loop->uv, &timer->handle);
    timer->fire = fire;
    timer->userdata = userdata;
    return timer;
}

void lattice__timer_free(struct lattice__timer *timer)
{
    if (timer)
        uv_close((uv_handle_t *)&timer->handle, free_handle);
}

static void on_timer(uv_timer_t *handle)
{
    struct lattice__timer *timer = CONTAINER_OF(handle, struct lattice__timer, handle);
    timer->fire(timer->userdata);
}

void lattice__timer_start(struct lattice__timer *timer, uint64_t delay_ms)
{
    /* The loop's clock stands still while it is not run, as between a client's calls. */
    uv_update_time(timer->handle.loop);
    /* libuv would run a timer that restarts itself with 0 forever, without polling. */
    uv_timer_start(&timer->handle, on_timer, GREATER(delay_ms, 1), 0);
}

void lattice__timer_stop(struct lattice__timer *timer)
{
    uv_timer_stop(&timer->handle);
}

struct lattice__watch *lattice__watch_new(struct lattice__loop *loop, int fd,
                                          lattice__callback ready, void *userdata)
{
    struct lattice__watch *watch = lattice__calloc(1, sizeof(*watch));
    if (!watch || uv_poll_init(&loop->uv, &watch->handle, fd) != 0) {
        lattice_free(watch);
        return NULL;
    }
    watch->ready = ready;
    watch->userdata = userdata;
    lattice__watch_set(watch, true, false);
    return watch;
}

void lattice__watch_free(struct lattice__watch *watch)
{
    if (watch)
        uv_close((uv_handle_t *)&watch->handle, free_handle);
}

static void on_ready(uv_poll_t *handle, int status, int events)
{
    (void)events;
    struct lattice__watch *watch = CONTAINER_OF(handle, struct lattice__watch, handle);
    /* libuv stops watching a broken descriptor, though it may still hold data to read. */
    if (status != 0)
        uv_poll_start(handle, watch->events, on_ready);
    watch->ready(watch->userdata);
}

void lattice__watch_set(struct lattice__watch *watch, bool reading, bool writing)
{
    int events = (reading ? UV_READABLE : 0) | (writing ? UV_WRITABLE : 0);
    if (events != watch->events)
        uv_poll_start(&watch->handle, events, on_ready);
    watch->events = events;
}
