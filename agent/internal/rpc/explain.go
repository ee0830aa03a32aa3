package rpc

import (
	"fmt"
	"net/http"
)

// handle mounts a procedure. Connect refuses a wrong method or content type with an empty body,
// which from curl looks like success, so the reason is added.
func (d *door) handle(procedure string, handler http.Handler) {
	d.mux.HandleFunc(procedure, func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r)
		if methods := w.Header().Get("Allow"); methods != "" {
			_, _ = fmt.Fprintf(w, "nothing was done: this call takes the method %s\n", methods)
		} else if types := w.Header().Get("Accept-Post"); types != "" {
			_, _ = fmt.Fprintf(w, "nothing was done: set the header Content-Type to one of %s\n", types)
		}
	})
}
