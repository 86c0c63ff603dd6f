#include "../../support/test.h"

#include "base/base64.h"
#include "core/message/json.h"

static struct lattice__arena arena;

static void assert_mapped(const ProtobufCMessageDescriptor *type)
{
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        switch (field->type) {
        case PROTOBUF_C_TYPE_MESSAGE: /* A message that held itself would never return from here. */
            assert_mapped(field->descriptor);
            break;
        case PROTOBUF_C_TYPE_ENUM:
            assert_contains(((const ProtobufCEnumDescriptor *)field->descriptor)->values[0].name,
                            "_UNSPECIFIED");
            break;
        case PROTOBUF_C_TYPE_INT32:
        case PROTOBUF_C_TYPE_SINT32:
        case PROTOBUF_C_TYPE_UINT32:
        case PROTOBUF_C_TYPE_INT64:
        case PROTOBUF_C_TYPE_UINT64:
        case PROTOBUF_C_TYPE_BOOL:
        case PROTOBUF_C_TYPE_STRING:
        case PROTOBUF_C_TYPE_BYTES:
            break;
        default:
            ck_abort_msg("%s.%s has a type that JSON does not map", type->name, field->name);
        }
    }
}

START_TEST(every_message_uses_only_what_the_mapping_knows_and_none_is_recursive)
{
    const ProtobufCServiceDescriptor *services[] = {
        PB_TYPE(allocation_service),
        PB_TYPE(node_service),
        PB_TYPE(admin_service),
        PB_TYPE(agent_service),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(services); i++) {
        for (unsigned j = 0; j < services[i]->n_methods; j++) {
            assert_mapped(services[i]->methods[j].input);
            assert_mapped(services[i]->methods[j].output);
        }
    }
    assert_mapped(PB_TYPE(command));
}
END_TEST

START_TEST(what_is_written_reads_back_the_same)
{
    static const char text[] = "{\"id\": 9007199254740993, \"name\": "
                               "\"a\\\"\\\\\\u001b\\n\u00e9\", \"state\": \"running\","
                               " \"exit_code\": 0, \"nodes\": [\"n1\", \"n2\"], \"spec\": "
                               "{\"raw_script\": \"/wA=\", \"hold\": true,"
                               " \"limits\": {\"stack\": -1}, \"lifecycle\": {\"nice\": -5, "
                               "\"requeue\": \"REQUEUE_POLICY_ON_NODE_FAILURE\"}}}";
    PB(Allocation) *first, *second;
    assert_ok(lattice__json_read_text(&arena, PB_TYPE(allocation), text, &first, &last_error));
    OWNED(lattice__buffer_clear) struct lattice__buffer written = { 0 };
    lattice__json_write(first, &written);
    assert_contains(written.data, "\"id\":9007199254740993,");
    assert_contains(written.data, "\"state\":\"Running\"");
    assert_contains(written.data, "\"exit_code\":0");
    assert_contains(written.data, "\"umask\":null");
    assert_contains(written.data, "\"requeue\":\"on_node_failure\"");
    assert_ok(
        lattice__json_read_text(&arena, PB_TYPE(allocation), written.data, &second, &last_error));
    ck_assert(lattice__message_equal(first, second));
}
END_TEST

START_TEST(a_value_that_does_not_fit_is_refused_rather_than_cut)
{
    static const char *const texts[] = {
        "{\"nodes\": 4294967296}",
        "{\"nodes\": 1.5}",
        "{\"nodes\": \"1x\"}",
        "{\"nodes\": [1]}",
        "{\"nodes\": 1, \"nodes\": 2}",
        "{\"constraints\": {\"gpu_type\": \"a\\u0000b\"}}",
        "[]",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        ck_assert_int_eq(lattice__json_read_text(&arena, PB_TYPE(resources), texts[i],
                                                 &(void *){ NULL }, &last_error),
                         LATTICE_ERR_INVALID);
}
END_TEST

START_TEST(a_small_message_cannot_unpack_to_more_than_the_limit)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    for (int i = 0; i < 100000; i++)
        lattice__buffer_append(&bytes, "\x32\x00", 2); /* An empty tag. */
    OWNED(lattice__arena_clear) struct lattice__arena small = { .limit_bytes = 1 << 20 };
    assert_fails(lattice__message_unpack(&small, PB_TYPE(allocation_spec), bytes.data, bytes.size,
                                         &(void *){ NULL }, &last_error),
                 LATTICE_ERR_LIMIT, "unpacks to more");
}
END_TEST

START_TEST(base64_pads_each_length_and_reads_it_back)
{
    static const char *const expected[] = { "", "+w==", "+/8=", "+/9h", "+/9hYg==" };
    for (size_t size = 0; size < ARRAY_LENGTH(expected); size++) {
        OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 }, bytes = { 0 };
        lattice__buffer_append_text(&text, "");
        lattice__base64_encode("\xfb\xff"
                               "ab",
                               size, LATTICE__BASE64_STANDARD, &text);
        ck_assert_str_eq(text.data, expected[size]);
        ck_assert(lattice__base64_decode(text.data, text.size, &bytes));
        ck_assert(bytes.size == size && memcmp(bytes.data,
                                               "\xfb\xff"
                                               "ab",
                                               size) == 0);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_message_uses_only_what_the_mapping_knows_and_none_is_recursive);
    tcase_add_test(tests, what_is_written_reads_back_the_same);
    tcase_add_test(tests, a_value_that_does_not_fit_is_refused_rather_than_cut);
    tcase_add_test(tests, a_small_message_cannot_unpack_to_more_than_the_limit);
    tcase_add_test(tests, base64_pads_each_length_and_reads_it_back);
}
