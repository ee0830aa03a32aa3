package client_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/silt/silt/agent"
	"github.com/silt/silt/client"
)

// startSilt stands in for `silt serve` and `silt topic create orders`.
func startSilt() (address string, stop func()) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "silt-example")
	check(err)
	a, err := agent.Start(ctx, agent.Config{DataDir: dir, Listen: "127.0.0.1:0", Logger: quiet})
	check(err)
	check(a.WaitReady(ctx))
	c, err := client.Dial(ctx, a.Addr())
	check(err)
	_, err = c.CreateTopic(ctx, "orders", client.TopicSettings{})
	check(err)
	check(c.Close())
	return a.Addr(), func() {
		check(a.Stop(ctx))
		check(os.RemoveAll(dir))
	}
}

var quiet = slog.New(slog.DiscardHandler)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	address, stop := startSilt()
	defer stop()
	ctx := context.Background()
	c, err := client.Dial(ctx, address)
	check(err)
	defer func() { check(c.Close()) }()

	positions, err := c.Append(ctx, "orders",
		client.Record{Key: []byte("o-1"), Value: []byte("placed")},
		client.Record{Key: []byte("o-1"), Value: []byte("paid")})
	check(err)
	fmt.Println(positions)

	for record, err := range c.Read(ctx, "orders", client.From(time.Now().Add(-time.Hour)), client.UntilEnd()) {
		check(err)
		fmt.Printf("%d %s %s\n", record.Offset, record.Key, record.Value)
	}
	// Output:
	// [{0 0} {0 1}]
	// 0 o-1 placed
	// 1 o-1 paid
}

func ExampleClient_Consume() {
	address, stop := startSilt()
	defer stop()
	ctx := context.Background()
	c, err := client.Dial(ctx, address)
	check(err)
	defer func() { check(c.Close()) }()

	for i := range 3 {
		check(c.AppendAsync(ctx, "orders", client.Record{Value: fmt.Append(nil, "order ", i)}, nil))
	}
	check(c.Flush(ctx))

	check(c.Consume(ctx, "orders", "billing", func(_ context.Context, records []client.Record) error {
		fmt.Printf("first run: %s\n", records[0].Value)
		return client.StopAfter(1)
	}))
	check(c.Consume(ctx, "orders", "billing", func(_ context.Context, records []client.Record) error {
		for _, record := range records {
			fmt.Printf("second run: %s\n", record.Value)
		}
		return nil
	}, client.UntilEnd()))
	// Output:
	// first run: order 0
	// second run: order 1
	// second run: order 2
}
