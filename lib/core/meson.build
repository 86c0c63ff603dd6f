service_sources += files(
    'message/copy.c',
    'message/enum.c',
    'message/explanation.c',
    'message/field.c',
    'message/health_event.c',
    'message/job.c',
    'message/json_forms.c',
    'message/json_read.c',
    'message/json_write.c',
    'message/limit.c',
    'message/mail.c',
    'message/message.c',
    'message/workload.c',
    'message/workload_text.c',
    'recall/checkpoint.c',
    'recall/plan.c',
    'recall/step.c',
)
service_headers += ['job.h', 'state.h']
ledger_sources += files('merkle/proof.c', 'merkle/tree.c')
