#include "tokens/pass.h"

hr_status hr_pass_begin(hr_pass *pass, hr_should_stop *should_stop, void *context, hr_error *err) {
    *pass = (hr_pass){.should_stop = should_stop, .context = context};
    return hr_file_guard_begin(&pass->guard, err);
}

hr_status hr_pass_pause(hr_pass *pass, hr_error *err) {
    pass->steps = 0;
    HR_TRY(hr_file_guard_end(&pass->guard, err));
    pass->guard.files.size = 0;
    if (pass->should_stop && pass->should_stop(pass->context))
        return hr_fail(err, HR_INTERRUPTED, "the call was stopped");
    return hr_file_guard_begin(&pass->guard, err);
}

hr_status hr_pass_end(hr_pass *pass, hr_status status, hr_error *err) {
    hr_status files_status = hr_file_guard_end(&pass->guard, err);
    hr_file_guard_free(&pass->guard);
    return files_status == HR_OK ? status : files_status;
}
