/* --mail-type and --mail-user. */
#include "core/message/mail.h"

#include "base/error.h"
#include "core/slurm/option.h"

/* As in Slurm, its uses add up, and a list needs only one word that is known. */
lattice_status lattice__take_mail_type(struct lattice__draft *draft,
                                       const struct lattice__given *given, lattice_error *error)
{
    struct lattice__mail_types types = lattice__mail_types_read(given->value);
    if (!types.set && !types.has_none)
        return lattice__refuse_value(given, "is no event to send mail for",
                                     LATTICE__MAIL_TYPES_HINT, error);
    if (types.has_unknown)
        lattice__warn(draft, &given->place, "--mail-type=%.80s has a word that is no event",
                      given->value);
    types.set |= lattice__mail_types_read(draft->spec.mail_type).set;
    struct lattice__mail_words words = lattice__mail_types_write(types.set);
    draft->spec.mail_type =
        types.has_none ? NULL : lattice__arena_strdup(&draft->arena, words.text);
    return LATTICE_OK;
}

/* Scripts are passed round with a placeholder here, which Slurm takes, so that stops no job. */
lattice_status lattice__take_mail_user(struct lattice__draft *draft,
                                       const struct lattice__given *given, lattice_error *error)
{
    lattice_error fault;
    bool is_sound = lattice__mail_users_check(given->value, &fault) == LATTICE_OK;
    if (!is_sound && given->place.source != LATTICE__FROM_SBATCH_LINE)
        return lattice__fail(error, fault.status, fault.hint, "%s", fault.message);
    lattice__warn_once(draft, given, "has no effect",
                       is_sound ? NULL : "it is not a list of mail addresses");
    draft->spec.mail_user = is_sound ? lattice__arena_strdup(&draft->arena, given->value) : NULL;
    return LATTICE_OK;
}
