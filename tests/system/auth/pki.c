#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <sys/stat.h>

#include <lattice/pki.h>

#include "../../support/test.h"
#include "system/os/file.h"

static struct lattice__path path_of(const char *name)
{
    return lattice__path_join(scratch_directory, name);
}

static unsigned mode_of(const char *name)
{
    struct stat file;
    ck_assert_int_eq(stat(path_of(name).text, &file), 0);
    return file.st_mode & 0777;
}

static X509 *read_certificate(const char *name)
{
    BIO *file = BIO_new_file(path_of(name).text, "r");
    X509 *certificate = PEM_read_bio_X509(file, NULL, NULL, NULL);
    BIO_free(file);
    ck_assert_ptr_nonnull(certificate);
    return certificate;
}

static int days_left(const X509 *certificate)
{
    int days = 0, seconds = 0;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate));
    return days + (seconds > 0);
}

static lattice_status issue(uint64_t kind, const char *name, const char *host)
{
    lattice_certificate_options options = { sizeof(options), name, (const char *[]){ host, NULL },
                                            .kind = kind };
    return lattice_pki_issue(scratch_directory, &options, &last_error);
}

static void set_up(void)
{
    make_scratch_directory();
    assert_ok(lattice_pki_create(scratch_directory, 0, &last_error));
}

START_TEST(a_ca_lasts_ten_years_keeps_its_key_private_and_is_never_replaced)
{
    X509 *ca = read_certificate("ca.crt");
    ck_assert_int_eq(X509_check_ca(ca), 1);
    ck_assert_int_eq(days_left(ca), 3650);
    X509_free(ca);
    ck_assert_uint_eq(mode_of("ca.key"), 0600);
    assert_fails(lattice_pki_create(scratch_directory, 0, &last_error), LATTICE_ERR_EXISTS,
                 "already");
}
END_TEST

START_TEST(a_members_certificate_names_its_hosts_and_is_signed_by_the_ca)
{
    const char *hosts[] = { "head.example", "127.0.0.1", "::1", NULL };
    lattice_certificate_options options = { sizeof(options), "7", hosts,
                                            .kind = LATTICE_HOLDER_MEMBER };
    assert_ok(lattice_pki_issue(scratch_directory, &options, &last_error));
    X509 *ca = read_certificate("ca.crt"), *member = read_certificate("member-7.crt");
    ck_assert_int_eq(X509_verify(member, X509_get0_pubkey(ca)), 1);
    ck_assert_int_eq(X509_check_ca(member), 0);
    ck_assert_int_eq(days_left(member), 365);
    ck_assert_int_eq(X509_check_host(member, "head.example", 0, 0, NULL), 1);
    ck_assert_int_eq(X509_check_ip_asc(member, "127.0.0.1", 0), 1);
    ck_assert_int_eq(X509_check_ip_asc(member, "::1", 0), 1);
    ck_assert_uint_eq(mode_of("member-7.key"), 0600);
    X509_free(member);
    X509_free(ca);
}
END_TEST

START_TEST(issuing_again_gives_a_new_key)
{
    assert_ok(issue(LATTICE_HOLDER_ADMIN, "ada", NULL));
    X509 *first = read_certificate("admin-ada.crt");
    assert_ok(issue(LATTICE_HOLDER_ADMIN, "ada", NULL));
    X509 *second = read_certificate("admin-ada.crt");
    ck_assert_int_eq(EVP_PKEY_eq(X509_get0_pubkey(first), X509_get0_pubkey(second)), 0);
    ck_assert_int_eq(X509_check_purpose(second, X509_PURPOSE_SSL_CLIENT, 0), 1);
    ck_assert_int_eq(X509_check_purpose(second, X509_PURPOSE_SSL_SERVER, 0), 0);
    X509_free(first);
    X509_free(second);
}
END_TEST

START_TEST(a_malformed_holder_or_host_is_refused)
{
    static const char *const ids[] = { "0", "01", "65536", "one", "" };
    static const char *const names[] = { "", "../n1", "n1,URI:lattice://member/1" };
    static const char *const hosts[] = { "", "head:9000", "a,DNS:b" };
    for (size_t i = 0; i < ARRAY_LENGTH(ids); i++)
        assert_fails(issue(LATTICE_HOLDER_MEMBER, ids[i], NULL), LATTICE_ERR_INVALID, "65535");
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        assert_fails(issue(LATTICE_HOLDER_NODE, names[i], NULL), LATTICE_ERR_INVALID, "node");
    for (size_t i = 0; i < ARRAY_LENGTH(hosts); i++)
        assert_fails(issue(LATTICE_HOLDER_MEMBER, "1", hosts[i]), LATTICE_ERR_INVALID, "a host");
    assert_fails(issue(LATTICE_HOLDER_NODE, "n1", "n1"), LATTICE_ERR_INVALID, "only a member's");
    assert_fails(issue(0, "n1", NULL), LATTICE_ERR_INVALID, "a kind and a name");
    assert_fails(issue(6, "n1", NULL), LATTICE_ERR_INVALID, "a kind and a name");
    assert_fails(issue(LATTICE_HOLDER_USER, NULL, NULL), LATTICE_ERR_INVALID, "a kind and a name");
    assert_fails(lattice_pki_create(path_of("brief").text, 999, &last_error), LATTICE_ERR_INVALID,
                 "lifetime");
    assert_fails(lattice_pki_create(NULL, 0, &last_error), LATTICE_ERR_INVALID, "NULL");
    assert_fails(lattice_pki_issue(NULL, NULL, &last_error), LATTICE_ERR_INVALID, "NULL");
}
END_TEST

START_TEST(issuing_needs_the_ca_and_its_own_key)
{
    assert_ok(issue(LATTICE_HOLDER_NODE, "n1", NULL));
    ck_assert_int_eq(rename(path_of("node-n1.key").text, path_of("ca.key").text), 0);
    assert_fails(issue(LATTICE_HOLDER_NODE, "n1", NULL), LATTICE_ERR_INVALID, "and its key");
    ck_assert_int_eq(remove(path_of("ca.key").text), 0);
    assert_fails(issue(LATTICE_HOLDER_NODE, "n1", NULL), LATTICE_ERR_NOT_FOUND, "ca.key");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, remove_scratch_directory);
    tcase_add_test(tests, a_ca_lasts_ten_years_keeps_its_key_private_and_is_never_replaced);
    tcase_add_test(tests, a_members_certificate_names_its_hosts_and_is_signed_by_the_ca);
    tcase_add_test(tests, issuing_again_gives_a_new_key);
    tcase_add_test(tests, a_malformed_holder_or_host_is_refused);
    tcase_add_test(tests, issuing_needs_the_ca_and_its_own_key);
}
