/* A native extension for the runtime that a macro names. Its `visit` works for a while in `churn`,
   and calls the script back from `call_back`. */
#define KEEP __attribute__((noinline, noipa))
#define RETURN_HERE() __asm__ volatile("")

KEEP static void churn(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

#if defined JAVA
#include <jni.h>

KEEP static void call_back(JNIEnv *env, jclass class) {
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "visited", "()V"));
    RETURN_HERE();
}

JNIEXPORT void JNICALL Java_Mixed_visit(JNIEnv *env, jclass class, jint times) {
    while (times--) churn(), call_back(env, class);
}

#elif defined NODE
#include <node_api.h>

KEEP static void call_back(napi_env env, napi_value function) {
    napi_call_function(env, function, function, 0, NULL, NULL);
    RETURN_HERE();
}

static napi_value visit(napi_env env, napi_callback_info info) {
    size_t count = 1;
    napi_value function;
    napi_get_cb_info(env, info, &count, &function, NULL, NULL);
    churn(), call_back(env, function);
    return NULL;
}

NAPI_MODULE_INIT() {
    napi_create_function(env, "visit", NAPI_AUTO_LENGTH, visit, NULL, &exports);
    return exports;
}

#elif defined RUBY
#include <ruby.h>

KEEP static void call_back(void) {
    rb_yield(Qnil);
    RETURN_HERE();
}

static VALUE visit(VALUE self) {
    churn(), call_back();
    return self;
}

void Init_visit(void) { rb_define_global_function("visit", visit, 0); }

#elif defined PHP
#include <php.h>

KEEP static void call_back(zval *function) {
    zval result;
    call_user_function(NULL, NULL, function, &result, 0, NULL);
    RETURN_HERE();
}

PHP_FUNCTION(visit) { churn(), call_back(ZEND_CALL_ARG(execute_data, 1)); RETURN_HERE(); }

ZEND_BEGIN_ARG_INFO(arguments, 0) ZEND_ARG_INFO(0, function) ZEND_END_ARG_INFO()
static const zend_function_entry functions[] = {PHP_FE(visit, arguments) PHP_FE_END};
zend_module_entry visit_module_entry = {
    STANDARD_MODULE_HEADER, "visit", functions, NULL, NULL, NULL, NULL, NULL, "1", STANDARD_MODULE_PROPERTIES};
ZEND_GET_MODULE(visit)

#elif defined PERL
#include <EXTERN.h>
#include <perl.h>
#include <XSUB.h>

KEEP static void call_back(pTHX_ SV *function) {
    dSP;
    PUSHMARK(SP);
    call_sv(function, G_DISCARD | G_NOARGS);
    RETURN_HERE();
}

XS_EXTERNAL(visit) {
    dXSARGS;
    churn(), call_back(aTHX_ ST(0));
    XSRETURN_EMPTY;
}
#endif
