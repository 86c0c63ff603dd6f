/* Admits a user only to a node where they have a job, and puts the login into that job. */
#include <inttypes.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#include <security/pam_ext.h>
#include <security/pam_modules.h>
#include <security/pam_modutil.h>

#include <lattice/guest.h>

struct login {
    pam_handle_t *pam;
    int flags;
    const struct passwd *account;
    const char *spool_dir;
    bool is_exempt;
};

/* NULL if it is another option. */
static const char *value_of(const char *option, const char *prefix)
{
    return strncmp(option, prefix, strlen(prefix)) == 0 ? option + strlen(prefix) : NULL;
}

/* An admin gets in even if an option is wrong, to put it right. */
static int read_options(struct login *login, int count, const char **options)
{
    bool are_known = true;
    for (int i = 0; i < count; i++) {
        const char *spool_dir = value_of(options[i], "spool_dir=");
        const char *group = value_of(options[i], "admin_group=");
        if (spool_dir) {
            login->spool_dir = spool_dir;
        } else if (group) {
            login->is_exempt |=
                pam_modutil_user_in_group_nam_nam(login->pam, login->account->pw_name, group) == 1;
        } else {
            pam_syslog(login->pam, LOG_ERR, "unknown option %s", options[i]);
            are_known = false;
        }
    }
    return are_known || login->is_exempt ? PAM_SUCCESS : PAM_SERVICE_ERR;
}

static int identify(struct login *login, int count, const char **options)
{
    const char *user;
    if (pam_get_user(login->pam, &user, NULL) != PAM_SUCCESS)
        return PAM_USER_UNKNOWN;
    login->account = pam_modutil_getpwnam(login->pam, user);
    if (!login->account)
        return PAM_USER_UNKNOWN;
    login->is_exempt = login->account->pw_uid == 0;
    return read_options(login, count, options);
}

static void explain(const struct login *login, const lattice_error *error)
{
    pam_syslog(login->pam, error->status == LATTICE_ERR_DENIED ? LOG_NOTICE : LOG_ERR,
               "refused %s: %s", login->account->pw_name, error->message);
    if (!(login->flags & PAM_SILENT))
        pam_error(login->pam, "Access denied: %s.%s%s", error->message, *error->hint ? " " : "",
                  error->hint);
}

static int set_job_variable(pam_handle_t *pam, const char *name, uint64_t job_id)
{
    char assignment[64];
    snprintf(assignment, sizeof(assignment), "%s=%" PRIu64, name, job_id);
    return pam_putenv(pam, assignment);
}

int pam_sm_acct_mgmt(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
    struct login login = { pamh, flags };
    int result = identify(&login, argc, argv);
    if (result != PAM_SUCCESS || login.is_exempt)
        return result;
    uint64_t job_id;
    lattice_error error;
    if (lattice_guest_find_job(login.spool_dir, login.account->pw_uid, &job_id, &error) ==
        LATTICE_OK)
        return PAM_SUCCESS;
    explain(&login, &error);
    return PAM_PERM_DENIED;
}

int pam_sm_open_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
    struct login login = { pamh, flags };
    if (identify(&login, argc, argv) != PAM_SUCCESS)
        return PAM_SESSION_ERR;
    if (login.is_exempt)
        return PAM_SUCCESS;
    uint64_t job_id;
    lattice_error error;
    if (lattice_guest_join_job(login.spool_dir, login.account->pw_uid, &job_id, &error) !=
        LATTICE_OK) {
        explain(&login, &error);
        return PAM_SESSION_ERR;
    }
    pam_syslog(pamh, LOG_INFO, "%s has joined job %" PRIu64, login.account->pw_name, job_id);
    int result = set_job_variable(pamh, "LATTICE_ALLOC_ID", job_id);
    return result == PAM_SUCCESS ? set_job_variable(pamh, "SLURM_JOB_ID", job_id) : result;
}

int pam_sm_close_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
    (void)pamh, (void)flags, (void)argc, (void)argv;
    return PAM_SUCCESS;
}
