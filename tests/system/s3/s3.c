#include "../../support/test.h"
#include "base/memory.h"
#include "system/s3/request.h"

#define EMPTY_SHA256 "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

static struct lattice__arena arena;
static struct lattice__buffer text;

static void tear_down(void)
{
    lattice__arena_clear(&arena);
    lattice__buffer_clear(&text);
}

/* The keys, the requests and the signatures are the examples in AWS's reference for S3. */
static void assert_signature(struct lattice__s3_signed request, const char *first,
                             const char *second, const char *expected)
{
    static const struct lattice__s3_credentials keys = {
        "AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
    };
    const char *headers[] = {
        "x-amz-date: 20130524T000000Z",
        lattice__arena_format(&arena, "x-amz-content-sha256: %s", request.body_sha256),
        "host: examplebucket.s3.amazonaws.com",
        first,
        second,
    };
    request.headers = headers;
    request.header_count = 3 + (first != NULL) + (second != NULL);
    request.time = "20130524T000000Z";
    request.region = "us-east-1";
    struct lattice__s3_crypto crypto;
    assert_ok(lattice__s3_crypto_load(&crypto, &last_error));
    lattice__buffer_clear(&text);
    assert_ok(lattice__s3_sign(&crypto, &keys, &request, &text, &last_error));
    assert_contains(text.data,
                    "Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request,");
    ck_assert_str_eq(strrchr(text.data, '=') + 1, expected);
}

START_TEST(signatures_are_those_that_aws_documents)
{
    assert_signature(
        (struct lattice__s3_signed){ "GET", "/test.txt", "", .body_sha256 = EMPTY_SHA256 },
        "range: bytes=0-9", NULL,
        "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
    assert_signature((struct lattice__s3_signed){ "GET", "/", "max-keys=2&prefix=J",
                                                  .body_sha256 = EMPTY_SHA256 },
                     NULL, NULL,
                     "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
    assert_signature(
        (struct lattice__s3_signed){
            "PUT", "/test%24file.text", "",
            .body_sha256 = "44ce7dd67c959e0d3524ffac1771dfbba87d2b6b4b4e99e42034a8b803f8b072" },
        "x-amz-storage-class: REDUCED_REDUNDANCY", "date: Fri, 24 May 2013 00:00:00 GMT",
        "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
}
END_TEST

START_TEST(a_url_gives_its_key_as_it_stands)
{
    struct lattice__s3_location at;
    assert_ok(lattice__s3_location_parse("s3://my.data//a b/../%41?x#y", &at, &last_error));
    ck_assert_str_eq(at.bucket, "my.data");
    ck_assert_str_eq(at.key, "/a b/../%41?x#y");
    assert_ok(lattice__s3_location_parse("s3://data", &at, &last_error));
    assert_ok(lattice__s3_location_join(&at, "a", &at, &last_error));
    assert_ok(lattice__s3_location_join(&at, "", &at, &last_error));
    assert_ok(lattice__s3_location_join(&at, "b", &at, &last_error));
    struct lattice__s3_url url = lattice__s3_url(&at);
    ck_assert_str_eq(url.text, "s3://data/a/b");

    const char *const bad[] = { "s3://",
                                "s3:///a",
                                "s3://.../a",
                                "s3://a b/c",
                                "s3:/data/a",
                                "s3://data/\xff",
                                "s3://id:hunter2@host/a",
                                lattice__arena_format(&arena, "s3://data/%01025d", 0) };
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        assert_fails(lattice__s3_location_parse(bad[i], &at, &last_error), LATTICE_ERR_INVALID, "");
        ck_assert(*last_error.hint && !strstr(last_error.message, "hunter2"));
    }
}
END_TEST

START_TEST(no_key_leaves_its_directory)
{
    const char *path;
    const char *const good[] = { "d/", "d/a", "d/a/", "d/.../..a/a..",
                                 "d/%2e%2e/\\..\\ \n\xc3\xa9" };
    for (size_t i = 0; i < ARRAY_LENGTH(good); i++) {
        assert_ok(lattice__s3_key_to_path("d/", good[i], &path, &last_error));
        ck_assert_str_eq(path, good[i] + 2);
    }
    const char *const bad[] = {
        "d/..",  "d/../", "d/../a",        "d/a/../../b",
        "d/./a", "d/a/.", "d//etc/passwd", "d/a//b",
        "d/a//", "d",     "e/a",           lattice__arena_format(&arena, "d/%0256d", 0)
    };
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_fails(lattice__s3_key_to_path("d/", bad[i], &path, &last_error), LATTICE_ERR_INVALID,
                     "cannot be a file");
}
END_TEST

static lattice_status check(struct lattice__s3_config config)
{
    return lattice__s3_config_check(&config, &last_error);
}

START_TEST(cleartext_is_for_loopback_unless_the_site_allows_it)
{
    const char *const good[] = { "https://s3.example.com", "https://[2001:db8::1]:9000/",
                                 "http://127.0.0.9:1", "http://localhost", "http://[::1]:1" };
    for (size_t i = 0; i < ARRAY_LENGTH(good); i++)
        assert_ok(check((struct lattice__s3_config){ good[i] }));
    const char *const clear[] = { "http://127.0.0.1.example.com", "http://localhost.example.com",
                                  "http://192.0.2.1" };
    for (size_t i = 0; i < ARRAY_LENGTH(clear); i++) {
        assert_fails(check((struct lattice__s3_config){ clear[i] }), LATTICE_ERR_INVALID,
                     "without TLS");
        assert_ok(check((struct lattice__s3_config){ clear[i], .allows_cleartext = true }));
    }
    const char *const bad[] = {
        "s3.example.com",  "https://",     "https://s3.example.com/bucket",       "https://a:0",
        "https://a:65536", "https://[::1", "http://localhost:hunter2@example.com"
    };
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++) {
        assert_fails(check((struct lattice__s3_config){ bad[i] }), LATTICE_ERR_INVALID,
                     "malformed");
        ck_assert(!strstr(last_error.message, "hunter2"));
    }
    struct lattice__s3 *s3;
    struct lattice__s3_options options = { &(struct lattice__s3_config){ 0 }, -1 };
    assert_fails(lattice__s3_new(&options, &s3, &last_error), LATTICE_ERR_INVALID, "not set up");
}
END_TEST

START_TEST(credentials_come_from_their_profile_and_are_never_repeated)
{
    static const char file[] =
        "\xEF\xBB\xBF[default]\r\naws_access_key_id=A\r\n# aws_access_key_id = X\r\n"
        "AWS_Secret_Access_Key = b/+= \r\n\r\n[ other ]\naws_access_key_id: C\n"
        "aws_secret_access_key\t= d\nregion = r\naws_session_token = e\n"
        "[quoted]\naws_secret_access_key = \"hunter2\"";
    struct lattice__s3_credentials keys;
    assert_ok(lattice__s3_credentials_parse(file, NULL, "f", &keys, &last_error));
    ck_assert_str_eq(lattice__arena_format(&arena, "%s %s %s", keys.id, keys.secret, keys.token),
                     "A b/+= ");
    assert_ok(lattice__s3_credentials_parse(file, "other", "f", &keys, &last_error));
    ck_assert_str_eq(lattice__arena_format(&arena, "%s %s %s", keys.id, keys.secret, keys.token),
                     "C d e");
    assert_fails(lattice__s3_credentials_parse(file, "none", "f", &keys, &last_error),
                 LATTICE_ERR_UNAUTHENTICATED, "no aws_access_key_id under [none]");
    assert_fails(lattice__s3_credentials_parse(file, "quoted", "f", &keys, &last_error),
                 LATTICE_ERR_UNAUTHENTICATED, "f:12");
    ck_assert(!strstr(last_error.message, "hunter2"));
}
END_TEST

static lattice_status note(void *userdata, const struct lattice__s3_entry *entry,
                           lattice_error *error)
{
    (void)userdata, (void)error;
    lattice__buffer_format(&text, "%s|%zu|%zu|%s;", entry->location.key,
                           (size_t)entry->object.bytes, (size_t)entry->object.modified_ms,
                           entry->is_folder ? "folder" : entry->object.etag);
    return LATTICE_OK;
}

static lattice_status read_page(const char *xml)
{
    OWNED(lattice_free) struct lattice__xml_reader *reader = NULL;
    struct lattice__xml_element *root;
    lattice__buffer_clear(&text);
    TRY(lattice__xml_reader_new(&reader, &last_error));
    TRY(lattice__xml_read(reader, xml, strlen(xml), &arena, &root, &last_error));
    return lattice__s3_visit_page(root, "bucket", note, NULL, &last_error);
}

#define ENTRIES                                                                                   \
    "<Contents><Key>a+b%2B%01&amp;</Key><Size>3</Size><ETag>&quot;e-2&quot;</ETag>"               \
    "<LastModified>1970-01-01T00:00:07.000Z</LastModified><Owner><Key>x</Key></Owner></Contents>" \
    "<CommonPrefixes><Prefix>c%2F</Prefix></CommonPrefixes>"

START_TEST(keys_are_decoded_only_if_the_server_encoded_them)
{
    assert_ok(read_page(" \n<?xml version='1.0'?><L xmlns='x'>" ENTRIES
                        "<EncodingType>url</EncodingType></L>"));
    ck_assert_str_eq(text.data, "a b+\x01&|3|7000|e-2;c/|0|0|folder;");
    assert_ok(read_page("<L>" ENTRIES "</L>"));
    ck_assert_str_eq(text.data, "a+b%2B%01&|3|7000|e-2;c%2F|0|0|folder;");
}
END_TEST

START_TEST(a_listing_that_makes_no_sense_is_refused)
{
    const char *const bad[] = {
        "",
        ("<L>" ENTRIES),
        "<!DOCTYPE L [<!ENTITY a 'b'>]><L>&a;</L>",
        "<L><Contents><Size>1</Size></Contents></L>",
        "<L><Contents><Key>a</Key><Size>-1</Size></Contents></L>",
        lattice__arena_format(&arena,
                              "<L><Contents><Key>%01025d</Key><Size>1</Size></Contents></L>", 0),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(bad); i++)
        assert_fails(read_page(bad[i]), LATTICE_ERR_CORRUPT, "");
}
END_TEST

START_TEST(reading_a_page_survives_each_failed_allocation)
{
    for (size_t successes = 0;; successes++) {
        lattice__arena_clear(&arena);
        arena.failed = false;
        fail_allocation_after(successes);
        lattice_status status = read_page("<L>" ENTRIES "</L>");
        if (!allocation_failed())
            break;
        ck_assert(status == LATTICE_ERR_NOMEM || text.failed);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, signatures_are_those_that_aws_documents);
    tcase_add_test(tests, a_url_gives_its_key_as_it_stands);
    tcase_add_test(tests, no_key_leaves_its_directory);
    tcase_add_test(tests, cleartext_is_for_loopback_unless_the_site_allows_it);
    tcase_add_test(tests, credentials_come_from_their_profile_and_are_never_repeated);
    tcase_add_test(tests, keys_are_decoded_only_if_the_server_encoded_them);
    tcase_add_test(tests, a_listing_that_makes_no_sense_is_refused);
    tcase_add_test(tests, reading_a_page_survives_each_failed_allocation);
}
