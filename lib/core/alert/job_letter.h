/* The words of a mail about a job. Its subject is Slurm's, which people's filters go by. */
#ifndef LATTICE_CORE_ALERT_JOB_LETTER_H
#define LATTICE_CORE_ALERT_JOB_LETTER_H

#include "core/alert/alert.h"
#include "core/message/mail.h"
#include "core/state/model.h"

struct lattice__job_event {
    enum lattice__mail_type type;
    const struct lattice__allocation *job;
    const PB(MailedJob) *array; /* NULL unless the mail speaks for all of the job's array. */
    uint64_t time_ms;
};

/* Without `to`. It must not be used if `arena->failed` is set. */
PB(Letter) lattice__letter_of_job(struct lattice__arena *arena, const char *cluster,
                                  const struct lattice__job_event *event);

#endif
