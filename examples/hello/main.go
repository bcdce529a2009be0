// Hello is the program at the top of the README.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/wait/wait"
)

type database struct{ State string }

var created = time.Now()

// getDatabase stands for a call of a cloud's API.
func getDatabase(context.Context) (database, error) {
	if time.Since(created) < 500*time.Millisecond {
		return database{State: "creating"}, nil
	}
	return database{State: "available"}, nil
}

func main() {
	ctx := wait.WithObserver(context.Background(), func(e wait.Event) { fmt.Println(e) })

	policy := wait.Policy{Name: "database", Timeout: 20 * time.Minute}
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	db, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (database, string, error) {
		db, err := getDatabase(ctx)
		return db, db.State, err
	})

	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the database is", db.State)
}
